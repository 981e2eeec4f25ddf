//go:build unix && !linux

package proc

// descendants finds nothing here: only the process group is killed.
func descendants(int) []int { return nil }
