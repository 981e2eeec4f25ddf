package raftstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"hash/crc32"
)

// record is JSON with a checksum, so that a flipped digit is not taken for data.
type record struct {
	CRC  uint32          `json:"crc32"`
	Data json.RawMessage `json:"data"`
}

func encodeRecord[T any](v T) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(record{crc32.ChecksumIEEE(data), data})
	return append(text, '\n'), err
}

func decodeRecord[T any](text []byte) (v T, err error) {
	var r record
	var data bytes.Buffer
	if json.Unmarshal(text, &r) != nil || json.Compact(&data, r.Data) != nil {
		return v, errors.New("it is cut short or is not JSON")
	}
	if crc32.ChecksumIEEE(data.Bytes()) != r.CRC {
		return v, errors.New("its checksum is wrong")
	}
	err = json.Unmarshal(r.Data, &v)
	return v, err
}
