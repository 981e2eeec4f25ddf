package auditlog

import (
	"os"

	"example.com/muster/agent/internal/logging"
)

// destination takes whole lines.
type destination interface {
	WriteLine(line []byte) error
	Close() error
}

// openDestination opens a series of files or, as containers prefer, a stream.
func openDestination(o logging.FileOptions) (destination, error) {
	// These cannot be opened by name when they are sockets, as under systemd.
	switch o.Path {
	case "/dev/stdout":
		return stream{File: os.Stdout, shared: true}, nil
	case "/dev/stderr":
		return stream{File: os.Stderr, shared: true}, nil
	}
	if info, err := os.Stat(o.Path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		// Opened for reading too, a pipe neither waits for its reader nor breaks when that restarts.
		f, err := os.OpenFile(o.Path, os.O_RDWR|os.O_APPEND, 0)
		return stream{File: f}, err
	}
	o.DefaultName = "audit.json"
	return logging.OpenFile(o)
}

type stream struct {
	*os.File
	shared bool
}

func (s stream) WriteLine(line []byte) error {
	_, err := s.Write(line)
	return err
}

func (s stream) Close() error {
	if s.shared {
		return nil
	}
	return s.File.Close()
}
