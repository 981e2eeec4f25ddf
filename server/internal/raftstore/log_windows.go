package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
)

const (
	logBackend = "bolt"
	boltName   = datadir.RaftDir + "/log.db"
)

func openLog(dir *datadir.Dir, mode access, _ int, _ hclog.Logger) (log closableLog, err error) {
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
	watch, ok := dir.FS().(*disk.Watch)
	if !ok {
		watch = disk.NewWatch(dir.FS())
	}
	return boltLog{store, dir, watch}, nil
}

// boltLog shows the disk's watch the writes that bolt makes through files of its own.
type boltLog struct {
	*raftboltdb.BoltStore
	dir   *datadir.Dir
	watch *disk.Watch
}

func (boltLog) ending() ending { return endsWell }

func (l boltLog) StoreLogs(entries []*raft.Log) error {
	return l.write(func() error { return l.BoltStore.StoreLogs(entries) })
}

func (l boltLog) DeleteRange(from, to uint64) error {
	return l.write(func() error { return l.BoltStore.DeleteRange(from, to) })
}

func (l boltLog) write(do func() error) error {
	return l.watch.Write("write", l.dir.Join(boltName), 0, do)
}

func (l boltLog) GetLog(index uint64, entry *raft.Log) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = damaged(l.dir, boltName, fmt.Errorf("%v", r))
		}
	}()
	if err = l.BoltStore.GetLog(index, entry); err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return damaged(l.dir, boltName, err)
	}
	return err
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
