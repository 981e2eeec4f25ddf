//go:build unix

package raftstore

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
)

// A frame is a header and an entry's bytes. The header is little-endian:
//
//	0  uint32  CRC of the rest of the header, seeded with the segment's salt
//	4  uint32  CRC of the entry
//	8  uint32  length of the entry
//	12 uint32  position of the entry in the batch that was synced together
//	16 uint64  raft index
//
// The salt keeps a user's value from passing for a header.
const (
	headerSize   = 24
	maxFrameData = 1 << 30
	scanBuffer   = 64 << 10
)

type header struct {
	dataCRC, length, position uint32
	index                     uint64
}

func (h header) matches(data []byte) bool {
	return len(data) == int(h.length) && crc32.ChecksumIEEE(data) == h.dataCRC
}

func appendFrame(buf []byte, salt uint32, index uint64, position uint32, data []byte) []byte {
	start := len(buf)
	buf = binary.LittleEndian.AppendUint32(buf, 0)
	buf = binary.LittleEndian.AppendUint32(buf, crc32.ChecksumIEEE(data))
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(data)))
	buf = binary.LittleEndian.AppendUint32(buf, position)
	buf = binary.LittleEndian.AppendUint64(buf, index)
	binary.LittleEndian.PutUint32(buf[start:], crc32.Update(salt, crc32.IEEETable, buf[start+4:]))
	return append(buf, data...)
}

func parseHeader(b []byte, salt uint32) (h header, ok bool) {
	le := binary.LittleEndian
	h = header{le.Uint32(b[4:]), le.Uint32(b[8:]), le.Uint32(b[12:]), le.Uint64(b[16:])}
	return h, h.index != 0 && h.length <= maxFrameData && le.Uint32(b) == crc32.Update(salt, crc32.IEEETable, b[4:headerSize])
}

// scanFrames returns the offsets of the whole, consecutive frames at the start
// of a file, and then the offset of their end.
func scanFrames(file io.ReaderAt, size int64, salt uint32, index uint64) ([]int64, error) {
	r := bufio.NewReaderSize(io.NewSectionReader(file, 0, size), int(min(size, scanBuffer)))
	offsets := []int64{0}
	head := make([]byte, headerSize)
	var data []byte
	for at := int64(0); at+headerSize <= size; index++ {
		if _, err := io.ReadFull(r, head); err != nil {
			return nil, err
		}
		h, ok := parseHeader(head, salt)
		at += headerSize + int64(h.length)
		if !ok || h.index != index || at > size {
			break
		}
		data = slices.Grow(data[:0], int(h.length))[:h.length]
		if _, err := io.ReadFull(r, data); err != nil {
			return nil, err
		}
		if !h.matches(data) {
			break
		}
		offsets = append(offsets, at)
	}
	return offsets, nil
}

// scanRemains looks at what follows the last good frame. dirty means anything
// but zeros. later means a frame of a batch that began after the entry next.
// A batch begins only when the one before is synced, so then next was
// acknowledged and is damaged; otherwise a crash may have torn its batch.
func scanRemains(file io.ReaderAt, from, size int64, salt uint32, next uint64) (dirty, later bool, err error) {
	buf := make([]byte, min(size-from, scanBuffer+headerSize-1))
	for at := from; at < size; at += scanBuffer {
		chunk := buf[:min(int64(len(buf)), size-at)]
		if n, err := file.ReadAt(chunk, at); n < len(chunk) {
			return false, false, err
		}
		if bytes.Count(chunk, []byte{0}) == len(chunk) {
			continue
		}
		dirty = true
		for ; len(chunk) >= headerSize; chunk = chunk[1:] {
			// The range check makes a chance match of the checksum negligible.
			if h, ok := parseHeader(chunk, salt); ok && h.index-next < uint64(size) && h.index > next+uint64(h.position) {
				return true, true, nil
			}
		}
	}
	return dirty, false, nil
}

// sectorSize is the least that a disk writes whole or not at all.
const sectorSize = 512

// looksTorn reports whether a crash can explain the bad frame at an offset: the file ends inside it, or one of its
// sectors still has the zeros that were there before. Otherwise it was whole once, and may have been acknowledged.
func looksTorn(file io.ReaderAt, at, size int64, salt uint32) bool {
	var buf [sectorSize]byte
	if _, err := file.ReadAt(buf[:headerSize], at); err != nil {
		return at+headerSize > size
	}
	end := at + headerSize
	if h, ok := parseHeader(buf[:], salt); ok {
		end += int64(h.length)
	}
	for at < min(end, size) {
		n, _ := file.ReadAt(buf[:sectorSize-at%sectorSize], at)
		if n > 0 && bytes.Count(buf[:n], []byte{0}) == n {
			return true
		}
		at += sectorSize - at%sectorSize
	}
	return end > size
}
