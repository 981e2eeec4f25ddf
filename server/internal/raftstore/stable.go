package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/notify"
)

const (
	stableName = datadir.RaftDir + "/term"
	slotSize   = 4096

	// Raft's own keys.
	termKey     = "CurrentTerm"
	voteTermKey = "LastVoteTerm"
	voteKey     = "LastVoteCand"
)

// stableFile is the raft.StableStore. Raft panics if it cannot save its term,
// and a full disk causes elections. So this file never needs new space: it has
// two slots, overwritten in place one after the other. A crash can tear only
// one, and if they differ, either will do: that Set never returned.
type stableFile struct {
	mu     notify.Mutex
	file   disk.File
	values map[string][]byte
	// first is the slot to overwrite first. It is never the only whole one.
	first int64
}

func openStable(dir *datadir.Dir, mode access) (*stableFile, error) {
	text, err := dir.ReadFile(stableName)
	if errors.Is(err, fs.ErrNotExist) && mode == create {
		slot, _ := encodeSlot(map[string][]byte{})
		text = bytes.Repeat(slot, 2)
		if err := dir.WriteFile(stableName, text); err != nil {
			return nil, fmt.Errorf("cannot create the raft data: %w", err)
		}
	} else if err != nil {
		return nil, cannotOpen(dir, stableName, err)
	}
	if len(text) != 2*slotSize {
		return nil, damaged(dir, stableName, fmt.Errorf("it has %d bytes instead of %d", len(text), 2*slotSize))
	}
	s := &stableFile{first: 1}
	if s.values, err = decodeRecord[map[string][]byte](text[:slotSize]); err != nil {
		s.first = 0
		if s.values, err = decodeRecord[map[string][]byte](text[slotSize:]); err != nil {
			return nil, damaged(dir, stableName, err)
		}
	}
	if s.file, err = dir.FS().Open(dir.Join(stableName), mode.openFlag()); err != nil {
		return nil, cannotOpen(dir, stableName, err)
	}
	return s, nil
}

func encodeSlot(values map[string][]byte) ([]byte, error) {
	text, err := encodeRecord(values)
	if err != nil {
		return nil, err
	}
	if len(text) > slotSize {
		return nil, fmt.Errorf("raft's stable values take %d bytes, and the limit is %d", len(text), slotSize)
	}
	return append(text, bytes.Repeat([]byte{' '}, slotSize-len(text))...), nil
}

func (s *stableFile) Set(key, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := maps.Clone(s.values)
	next[string(key)] = bytes.Clone(value)
	// Raft saves a vote's term and then its candidate. A crash in between must not hand the vote to the last candidate.
	if string(key) == voteTermKey {
		delete(next, voteKey)
	}
	slot, err := encodeSlot(next)
	if err != nil {
		return err
	}
	for range 2 {
		if _, err := s.file.WriteAt(slot, s.first*slotSize); err != nil {
			return err
		}
		if err := s.file.Sync(); err != nil {
			return err
		}
		s.first = 1 - s.first
	}
	s.values = next
	return nil
}

func (s *stableFile) Get(key []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.values[string(key)]), nil
}

func (s *stableFile) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

func (s *stableFile) GetUint64(key []byte) (uint64, error) {
	value, _ := s.Get(key)
	switch len(value) {
	case 0:
		return 0, nil
	case 8:
		return binary.BigEndian.Uint64(value), nil
	}
	return 0, fmt.Errorf("raft's %s is not a number", key)
}

func (s *stableFile) Close() error { return s.file.Close() }
