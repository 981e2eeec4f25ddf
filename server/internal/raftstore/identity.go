package raftstore

import (
	"errors"
	"fmt"
	"io/fs"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/notify"
	"example.com/muster/server/formation"
)

const identityName = datadir.RaftDir + "/server.json"

// identity keeps the raft ID and the pledges in one file, so that no server
// can lose its pledges and keep its ID.
type identity struct {
	ID         string          `json:"id"`
	LogBackend string          `json:"log_backend"`
	Formation  formation.State `json:"formation"`
}

// identityFile is the formation.Store.
type identityFile struct {
	dir *datadir.Dir
	mu  notify.Mutex
	identity
}

// loadIdentity returns an error that wraps fs.ErrNotExist if there is none.
func loadIdentity(dir *datadir.Dir) (*identityFile, error) {
	text, err := dir.ReadFile(identityName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err != nil {
		return nil, cannotOpen(dir, identityName, err)
	}
	self, err := decodeRecord[identity](text)
	if err == nil {
		err = self.Formation.Validate()
	}
	if err != nil {
		return nil, damaged(dir, identityName, err)
	}
	if self.LogBackend != logBackend {
		return nil, fmt.Errorf("%s says that the raft log is in the %q format, and this system uses %q (Windows uses \"bolt\", the others \"wal\"): run this server on the system that wrote it, or move %s away to join as a new server",
			dir.Join(identityName), self.LogBackend, logBackend, dir.Join(datadir.RaftDir))
	}
	return &identityFile{dir: dir, identity: self}, nil
}

func (f *identityFile) Load() (formation.State, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.Formation, nil
}

func (f *identityFile) Save(state formation.State) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, err := encodeRecord(identity{f.ID, f.LogBackend, state})
	if err != nil {
		return err
	}
	if err := f.dir.WriteFile(identityName, text); err != nil {
		return err
	}
	f.Formation = state
	return nil
}
