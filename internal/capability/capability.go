// Package capability numbers what a release understands, so that releases can run side by side.
//
// Every raft command and RPC is declared with the level that brought it. A field that is added to one, or to a
// stored row, carries the tags `since:"LEVEL" codec:",omitempty"`, so that nobody meets it until it is set.
package capability

import (
	"cmp"
	"fmt"
)

// Level is the one number that an agent announces.
type Level uint16

// The levels. Add one for the first change after a release, and list what it brought.
const (
	// V1 is release 0.1.0, which announces no level.
	V1 Level = 1
	// V2 is release 0.2.0: the cluster's level in the state, lock delays that the leader times, and the
	// status that servers exchange about their disks and checksums.
	V2 Level = 2

	// Current is this release's level.
	Current = V2
)

// Announced reads a level that came from another agent, where none means the lowest.
func Announced(l Level) Level { return cmp.Or(l, V1) }

// Release names the first release that has this level.
func (l Level) Release() string {
	switch Announced(l) {
	case V1:
		return "0.1.0"
	case V2:
		return "0.2.0"
	}
	return fmt.Sprintf("a later release (capability %d)", l)
}
