package agent

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"runtime"
	"strconv"

	"example.com/muster/agent/config"
)

// restrictSocket applies unix_sockets to the socket at path. A TCP listener has no path.
func restrictSocket(path string, access config.UnixSockets) error {
	if path == "" || access == (config.UnixSockets{}) {
		return nil
	}
	if runtime.GOOS == "windows" {
		return errors.New("sockets have no owner or mode on Windows; restrict the socket's directory instead")
	}
	uid, userErr := numericID(access.User, func(name string) (string, error) {
		found, err := user.Lookup(name)
		if err != nil {
			return "", err
		}
		return found.Uid, nil
	})
	gid, groupErr := numericID(access.Group, func(name string) (string, error) {
		found, err := user.LookupGroup(name)
		if err != nil {
			return "", err
		}
		return found.Gid, nil
	})
	if err := errors.Join(userErr, groupErr); err != nil {
		return err
	}
	if err := os.Chown(path, uid, gid); err != nil || access.Mode == 0 {
		return err
	}
	return os.Chmod(path, fs.FileMode(access.Mode))
}

// numericID returns -1, which Chown leaves alone, for an empty name.
func numericID(name string, lookup func(string) (string, error)) (int, error) {
	if name == "" {
		return -1, nil
	}
	if id, err := strconv.Atoi(name); err == nil {
		return id, nil
	}
	id, err := lookup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(id)
}
