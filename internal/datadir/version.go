package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Version is the newest format that this build reads. A directory starts at the first, which release 0.1.0 can open.
// Format 2 is the same files, and says that raft's data may hold what capability 2 brought.
const (
	firstVersion = 1
	Version      = 2
)

// RaftDir is the folder that holds everything that a server must not lose.
const RaftDir = "raft"

const versionFile = "format-version"

// ErrConsulData is wrapped by the error for a Consul server's directory.
var ErrConsulData = errors.New("holds a Consul server's data, which Muster cannot read")

// checkVersion reports whether the directory has a good version file. A bad
// one is an error only when guessing the format could damage raft data.
func (d *Dir) checkVersion() (versioned bool, err error) {
	text, readErr := d.readWord(versionFile)
	version, parseErr := strconv.Atoi(text)
	switch {
	case parseErr == nil && version >= firstVersion && version <= Version:
		return true, nil
	case parseErr == nil && version > Version:
		return false, fmt.Errorf("%s says that the data directory has format %d, and this release reads formats up to %d: run the newer release that wrote it, or set data_dir to an empty directory",
			d.Join(versionFile), version, Version)
	case !hasRaftData(d.path):
		return false, nil
	}
	problem := "damaged"
	if errors.Is(readErr, fs.ErrNotExist) {
		problem = "missing"
	} else if readErr != nil {
		problem = fmt.Sprintf("unreadable (%v)", errors.Unwrap(readErr))
	}
	return false, fmt.Errorf("%s is %s, so the format of the raft data beside it is unknown: if no newer release has used this directory, write %d into that file; or move %s away to start as a new server",
		d.Join(versionFile), problem, firstVersion, d.Join(RaftDir))
}

// RaiseVersion makes releases that do not know a format refuse the directory.
func (d *Dir) RaiseVersion(version int) error {
	if d.Format() >= version {
		return nil
	}
	return d.writeVersion(version)
}

// Format returns the directory's format, or 0 if that cannot be read.
func (d *Dir) Format() int {
	text, _ := d.readWord(versionFile)
	version, _ := strconv.Atoi(text)
	return version
}

func (d *Dir) writeVersion(version int) error {
	if err := d.WriteFile(versionFile, fmt.Appendln(nil, version)); err != nil {
		return fmt.Errorf("cannot set up the data directory: %w", err)
	}
	return nil
}

func hasRaftData(path string) bool {
	entries, _ := os.ReadDir(filepath.Join(path, RaftDir))
	for _, e := range entries {
		if e.Name() != "lost+found" && !strings.HasPrefix(e.Name(), ".") {
			return true
		}
	}
	return false
}

// refuseConsul looks for files that Consul's servers write and ours never do.
func refuseConsul(path string) error {
	for _, name := range []string{"peers.info", "raft.db"} {
		marker := filepath.Join(path, RaftDir, name)
		if _, err := os.Stat(marker); err == nil {
			return fmt.Errorf("%s %w (found %s): set data_dir to an empty directory, and bring its data over with `agent migrate`, or with `consul snapshot save` and `agent snapshot restore`", path, ErrConsulData, marker)
		}
	}
	return nil
}
