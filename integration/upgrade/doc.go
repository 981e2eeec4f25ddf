// Package upgrade runs this release beside the last one, which it builds from the repository's history.
// It needs git, a clone that holds that commit, and the tag outside.
package upgrade
