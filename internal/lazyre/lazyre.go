// Package lazyre compiles a pattern at its first use. One with counted repeats would cost every start of the program
// milliseconds and hundreds of kilobytes.
package lazyre

import (
	"regexp"
	"sync"
)

// New returns a function that gives the compiled pattern, and panics if that is malformed.
func New(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
