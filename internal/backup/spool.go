package backup

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"example.com/muster/internal/snapshot"
)

// maxSpool leaves room for a state of the greatest size that does not compress.
const maxSpool = snapshot.MaxSize + snapshot.MaxSize/16

// Spool is a private temporary file for one archive. Going through it keeps a transfer that broke from being
// taken for an archive that is damaged.
type Spool struct {
	file *os.File
	size int64
	crc  uint32
}

// NewSpool makes one in dir or, if that is empty, in the system's folder.
func NewSpool(dir string) (*Spool, error) {
	if dir != "" {
		// CreateTemp reports the failure.
		_ = os.MkdirAll(dir, 0o700)
	}
	file, err := os.CreateTemp(dir, "muster-snapshot-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary file: %w", plainError(err))
	}
	// Where an open file can be removed, even a crash leaves nothing behind.
	_ = os.Remove(file.Name())
	return &Spool{file: file}, nil
}

func (s *Spool) Write(p []byte) (int, error) {
	if s.size+int64(len(p)) > maxSpool {
		return 0, fmt.Errorf("the archive has over %d bytes", int64(maxSpool))
	}
	n, err := s.file.Write(p)
	s.size, s.crc = s.size+int64(n), crc32.Update(s.crc, crc32.IEEETable, p[:n])
	if err != nil {
		return n, fmt.Errorf("cannot write a temporary file: %w", plainError(err))
	}
	return n, nil
}

// CRC is that of all that was written.
func (s *Spool) CRC() uint32 { return s.crc }

// Reader reads all that was written, from the start.
func (s *Spool) Reader() *io.SectionReader { return io.NewSectionReader(s.file, 0, s.size) }

// Close removes the file.
func (s *Spool) Close() {
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
}
