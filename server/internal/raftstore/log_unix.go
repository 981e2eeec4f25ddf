//go:build unix

package raftstore

import (
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/notify"
)

const logBackend = "wal"

// walLog is raft-wal over this package's segment files and segment list.
//
// The library's own (v0.4.0) stay broken after one failed write, refuse all
// writes after a crash during rotation, cannot read a segment after a restart
// once its tail was truncated, and take damage for the end of the log.
type walLog struct {
	*wal.WAL
	files *walFiles
	mu    notify.Mutex // one writer at a time
}

func openLog(dir *datadir.Dir, mode access, segmentSize int, logger hclog.Logger) (closableLog, error) {
	files := &walFiles{dir: dir, mode: mode, open: map[uint64]*segment{}}
	w, err := wal.Open(dir.Join(walName), wal.WithMetaStore(files), wal.WithSegmentFiler(files),
		wal.WithSegmentSize(segmentSize), wal.WithLogger(logger.Named("wal")))
	if err != nil {
		_ = files.Close()
		return nil, err
	}
	files.sweep()
	return &walLog{WAL: w, files: files}, nil
}

func (l *walLog) ending() ending { return l.files.ending }

func lastLogFile(dir *datadir.Dir) string {
	names, _ := dir.List(walName)
	for _, name := range slices.Backward(names) {
		if strings.HasSuffix(name, ".wal") {
			return walName + "/" + name
		}
	}
	return walName
}

// GetLog hides the compacted entries of the last segment, which the library would still return.
func (l *walLog) GetLog(index uint64, entry *raft.Log) error {
	if first, err := l.FirstIndex(); err == nil && index < first {
		return raft.ErrLogNotFound
	}
	return l.WAL.GetLog(index, entry)
}

func (l *walLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *walLog) StoreLogs(entries []*raft.Log) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.files.settle(); err != nil {
		return err
	}
	defer l.files.sweep()
	// The library rotates in the background, and a truncation or Close that
	// overtook the rotation would corrupt the list or hang.
	defer l.files.rotating.Wait()
	return l.WAL.StoreLogs(entries)
}

func (l *walLog) DeleteRange(from, to uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.files.sweep()
	return l.WAL.DeleteRange(from, to)
}

func (l *walLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.WAL.Close(); err != nil {
		return err
	}
	return l.files.Close()
}
