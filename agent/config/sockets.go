package config

import (
	"io/fs"
	"strconv"
)

// UnixSockets says who may use the API's Unix sockets. An empty field leaves the system's choice.
type UnixSockets struct {
	// User and Group are names or numeric IDs.
	User  string      `key:"user"`
	Group string      `key:"group"`
	Mode  Permissions `key:"mode"`
}

// Permissions are a file's permission bits.
type Permissions fs.FileMode

// String returns them in octal, as the config gives them.
func (p Permissions) String() string { return strconv.FormatUint(uint64(p), 8) }

func socketKeys(s *UnixSockets) map[string]reader {
	return map[string]reader{
		"unix_sockets.user":  text(&s.User),
		"unix_sockets.group": text(&s.Group),
		"unix_sockets.mode":  set(&s.Mode, parsed(`octal permissions such as "0660", and not zero`, parseMode)),
	}
}

func parseMode(s string) (Permissions, bool) {
	mode, err := strconv.ParseUint(s, 8, 9)
	return Permissions(mode), s == "" || err == nil && mode != 0
}
