// Package suggest finds the name that a mistyped word was probably meant to be.
package suggest

import (
	"strings"

	"github.com/agext/levenshtein"
)

// maxWordLen bounds the quadratic comparison; nothing longer is a typo of a name.
const maxWordLen = 128

// Nearest returns the candidate closest to word, ignoring case, if one is close
// enough to be a plausible slip. Ties go to the first in alphabetical order, so
// the answer does not depend on the order of candidates.
func Nearest(word string, candidates []string) (string, bool) {
	if word == "" || len(word) > maxWordLen {
		return "", false
	}
	word = strings.ToLower(word)
	best, bestDistance := "", 0
	for _, c := range candidates {
		d := levenshtein.Distance(word, strings.ToLower(c), nil)
		if d > max(len(word), len(c))/2 {
			continue
		}
		if best == "" || d < bestDistance || d == bestDistance && c < best {
			best, bestDistance = c, d
		}
	}
	return best, best != ""
}
