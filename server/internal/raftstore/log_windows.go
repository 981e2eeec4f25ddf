package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"example.com/muster/internal/datadir"
)

const (
	logBackend = "bolt"
	boltName   = datadir.RaftDir + "/log.db"
)

func openLog(dir *datadir.Dir, mode access, _ hclog.Logger) (log closableLog, err error) {
	path := dir.Join(boltName)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && mode == create:
		if err := createBolt(path); err != nil {
			return nil, fmt.Errorf("cannot create the raft data: %w", err)
		}
	case err != nil:
		return nil, cannotOpen(dir, boltName, err)
	case info.Size() == 0: // bolt would start afresh
		return nil, damaged(dir, boltName, errors.New("it is empty"))
	}

	defer func() {
		if r := recover(); r != nil { // bolt panics on a bad page
			log, err = nil, damaged(dir, boltName, fmt.Errorf("%v", r))
		}
	}()
	store, err := openBolt(path, mode)
	var osErr *fs.PathError
	if errors.As(err, &osErr) || errors.Is(err, bbolt.ErrTimeout) {
		return nil, cannotOpen(dir, boltName, err)
	} else if err != nil {
		return nil, damaged(dir, boltName, err)
	}
	return store, nil
}

// createBolt works under another name, since a half-made database cannot be opened.
func createBolt(path string) error {
	temp := path + ".new"
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	store, err := openBolt(temp, create)
	if err != nil {
		return err
	}
	if err := store.Close(); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

func openBolt(path string, mode access) (*raftboltdb.BoltStore, error) {
	return raftboltdb.New(raftboltdb.Options{
		Path:                    path,
		MsgpackUseNewTimeFormat: true,
		BoltOptions: &bbolt.Options{
			ReadOnly: mode == readOnly,
			Timeout:  time.Second,
			// Compaction frees many pages, and the default list makes every later write slower.
			FreelistType: bbolt.FreelistMapType,
		},
	})
}

func lastLogFile(*datadir.Dir) string { return boltName }
