package datadir

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"

	"example.com/muster/internal/disk"
)

// ErrNotFile is wrapped by the error for a folder, or the like, where a file should be.
var ErrNotFile = errors.New("it is not a regular file")

// clearWay renames whatever would keep name from being written: a file where a folder belongs, or
// the reverse. It deletes nothing, and leaves raft's data alone.
func clearWay(fsys disk.FS, root, name string) {
	parts := strings.Split(name, "/")
	if parts[0] == RaftDir {
		return
	}
	path := root
	for i, part := range parts {
		path = filepath.Join(path, part)
		info, err := fsys.Stat(path)
		if err != nil {
			return
		}
		if last := i == len(parts)-1; (last && !info.Type.IsRegular()) || (!last && !info.Type.IsDir()) {
			// If this fails, so does the write, which names the path.
			_ = fsys.Rename(path, path+".damaged-"+rand.Text()[:6])
			return
		}
	}
}
