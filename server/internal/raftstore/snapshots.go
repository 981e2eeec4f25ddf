package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
)

const (
	snapshotsName = datadir.RaftDir + "/snapshots"
	snapshotsKept = 2
)

func openSnapshots(dir *datadir.Dir, mode access, log raft.LogStore, logger hclog.Logger) (raft.SnapshotStore, error) {
	entries, _ := os.ReadDir(dir.Join(snapshotsName))
	finished := 0
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".tmp") {
			if e.IsDir() {
				finished++
			}
		} else if mode != readOnly {
			// Raft never removes a snapshot that a crash cut short.
			_ = os.RemoveAll(filepath.Join(dir.Join(snapshotsName), e.Name()))
		}
	}
	store, err := raft.NewFileSnapshotStoreWithLogger(dir.Join(datadir.RaftDir), snapshotsKept, logger.Named("snapshot"))
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", dir.Join(snapshotsName), err)
	}
	return store, checkHistory(dir, store, log, finished)
}

// checkHistory makes sure that a readable snapshot and the log together hold
// every entry. Raft would find out later, and name no file.
func checkHistory(dir *datadir.Dir, store raft.SnapshotStore, log raft.LogStore, folders int) error {
	first, firstErr := log.FirstIndex()
	last, lastErr := log.LastIndex()
	list, listErr := store.List()
	if err := errors.Join(firstErr, lastErr, listErr); err != nil {
		return err
	}
	var problem error
	for _, meta := range list {
		name := snapshotsName + "/" + meta.ID
		_, content, err := store.Open(meta.ID) // verifies the checksum
		if errors.Is(err, fs.ErrPermission) {
			return cannotOpen(dir, name, err)
		} else if err != nil {
			problem = cmp.Or(problem, damaged(dir, name, err))
			continue
		}
		_ = content.Close()
		// An older snapshot stands in only if the log reaches the newest.
		if first <= meta.Index+1 && (problem == nil || last >= list[0].Index) {
			return nil
		}
		break
	}
	switch {
	case problem != nil:
		return problem
	case first > 1:
		return damaged(dir, snapshotsName, fmt.Errorf("the log starts at entry %d, and no snapshot holds the entries before it", first))
	case first == 0 && folders > 0:
		return damaged(dir, snapshotsName, errors.New("no snapshot in it has a readable meta.json"))
	}
	return nil
}
