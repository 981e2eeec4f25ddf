package raftstore

import (
	"bufio"
	"errors"
	"hash"
	"hash/crc64"
	"io"
	"slices"
)

var errChecksum = errors.New("its checksum is wrong")

func newStateSum() hash.Hash64 { return crc64.New(crc64.MakeTable(crc64.ECMA)) }

// checkedReader withholds the last bytes of a state whose checksum is wrong. A follower gives what it receives a
// checksum of its own, so rot that came after the snapshot was opened would otherwise spread to it.
type checkedReader struct {
	from io.Reader
	left int64
	sum  hash.Hash64
	want []byte
	// wrong is the error for a mismatch.
	wrong error
}

func (m snapshotMeta) checked(file io.ReaderAt, wrong error) io.Reader {
	return &checkedReader{
		from: bufio.NewReaderSize(io.NewSectionReader(file, 0, m.Size), 32<<10), left: m.Size,
		sum: newStateSum(), want: m.CRC, wrong: wrong,
	}
}

func (r *checkedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.sum.Write(p[:n])
	if r.left -= int64(n); (r.left == 0 || err == io.EOF) && !slices.Equal(r.sum.Sum(nil), r.want) {
		return 0, r.wrong
	}
	return n, err
}
