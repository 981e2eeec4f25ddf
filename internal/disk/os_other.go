//go:build unix && !linux

package disk

func (f osFile) Identity() string { return f.inode() }
