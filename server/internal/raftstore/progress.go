package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
)

const (
	// progressFile is rewritten every few seconds.
	progressFile = datadir.RaftDir + "/progress"
	// VouchFile is made by an operator, to say that the folder is the server's latest. It counts once.
	VouchFile = datadir.RaftDir + "/latest"
)

// progress guards against a server that has forgotten what it acknowledged, which raft assumes cannot happen.
type progress struct {
	// Committed is an entry that the log must reach.
	Committed Position `json:"committed"`
	// File is the identity of the very file that this was written to. In a copy of the folder, it is another's.
	File string `json:"file"`
	// Doubt says why this server may have forgotten entries or votes. It stays until the server has caught up.
	Doubt string `json:"doubt,omitempty"`
	// Source is the server whose snapshot this one installed, until every voter has agreed with the result.
	Source string `json:"source,omitempty"`
	// Unrecorded marks data that release 0.1.0 left, which may be a copy, until the server has caught up.
	Unrecorded bool `json:"unrecorded,omitempty"`
}

// ending tells a log that a crash can explain from one that may have lost acknowledged entries.
type ending int

const (
	endsWell    ending = iota
	endsGarbled        // its last write was dropped, though it does not look torn
	endsEmptied        // its last file has no bytes at all
)

func (s *Store) loadProgress(log ending) error {
	p, identity, err := readProgress(s.dir)
	end := s.End()
	switch {
	case errors.Is(err, fs.ErrNotExist) && end.Index == 0:
	case errors.Is(err, fs.ErrNotExist) && s.dir.Format() > 1:
		p.Doubt = "its record of progress is missing"
	case errors.Is(err, fs.ErrNotExist):
		// Release 0.1.0 kept no record, and installed snapshots without waiting for them to be committed.
		p.Committed, p.Unrecorded = s.Snapshots.Newest(), true
	case errors.Is(err, fs.ErrPermission):
		return cannotOpen(s.dir, progressFile, err)
	case err != nil:
		p = progress{Doubt: "its record of progress is unreadable"}
	case p.Committed.Index > end.Index:
		return damaged(s.dir, lastLogFile(s.dir), fmt.Errorf("the log ends at entry %d, and once held entry %d", end.Index, p.Committed.Index))
	case p.File != identity && p.Doubt == "":
		p.Doubt = "it is a copy, which may be older than the original"
	}
	switch {
	case p.Doubt != "":
	case log == endsGarbled:
		p.Doubt = "the last write to its log is garbled"
	case log == endsEmptied && !s.limits.TrustEmptied:
		p.Doubt = "the last file of its log is empty"
	}
	// Raft takes its own snapshots from committed entries, and empties the log for any other.
	if snapshot := s.Snapshots.Newest(); snapshot.Index > p.Committed.Index {
		if term, held := s.Log.termAt(snapshot.Index); held && term == snapshot.Term {
			p.Committed = snapshot
		}
	}
	s.progress = p
	return nil
}

func readProgress(dir *datadir.Dir) (p progress, identity string, _ error) {
	if e, err := dir.FS().Stat(dir.Join(progressFile)); err == nil && !e.Type.IsRegular() {
		return p, "", datadir.ErrNotFile
	}
	f, err := dir.FS().Open(dir.Join(progressFile), os.O_RDONLY)
	if err != nil {
		return p, "", err
	}
	defer f.Close()
	text, err := disk.ReadAll(f)
	if err == nil {
		p, err = decodeRecord[progress](text)
	}
	return p, f.Identity(), err
}

// Committed returns the newest entry that is recorded as committed.
func (s *Store) Committed() Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Committed
}

// Doubt says why this server may have forgotten entries or votes, or returns "".
func (s *Store) Doubt() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Doubt
}

// Trust ends the doubt. The next Checkpoint saves that.
func (s *Store) Trust() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Doubt, s.progress.Unrecorded = "", false
}

// Unrecorded reports whether the data is as release 0.1.0 left it, or has not been caught up since.
func (s *Store) Unrecorded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Unrecorded
}

// Distrust raises a doubt. The next Checkpoint saves it.
func (s *Store) Distrust(why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Doubt, s.progress.Unrecorded = why, false
}

// Source returns the server that this one last copied its state from, unless that has been proved right since.
func (s *Store) Source() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress.Source
}

// SetSource changes it. The next Checkpoint saves that.
func (s *Store) SetSource(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Source = id
}

// Vouched reports whether an operator has made the VouchFile.
func (s *Store) Vouched() bool {
	_, err := s.dir.ReadFile(VouchFile)
	return err == nil
}

// Checkpoint records an entry as committed, which also proves that the disk takes writes. It serves one goroutine.
func (s *Store) Checkpoint(committed Position) error {
	s.mu.Lock()
	if committed.Index > s.progress.Committed.Index {
		s.progress.Committed = committed
	}
	p := s.progress
	s.mu.Unlock()
	if s.dir.Path() == "" {
		return nil
	}
	err := disk.Replace(s.dir.FS(), s.dir.Join(progressFile), func(identity string) []byte {
		p.File = identity
		text, _ := encodeRecord(p)
		return text
	})
	if err == nil && p.Doubt == "" && !p.Unrecorded {
		return s.dir.Remove(VouchFile)
	}
	return err
}
