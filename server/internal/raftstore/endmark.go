package raftstore

import (
	"fmt"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
)

const endMarkName = datadir.RaftDir + "/stopped-at"

// endMark records where the log ended at a clean stop. By itself, a log that has lost its end looks
// like one whose last write a crash tore, and the server would vote as if it had never held those entries.
type endMark struct {
	dir *datadir.Dir
	log raft.LogStore
}

// Close writes the mark if it can. The mark only adds a check, so a full disk is no failure.
func (m endMark) Close() error {
	if last, err := m.log.LastIndex(); err == nil && last > 0 {
		if text, err := encodeRecord(last); err == nil {
			_ = m.dir.WriteFile(endMarkName, text)
		}
	}
	return nil
}

// checkEnd compares the log with the mark.
func checkEnd(dir *datadir.Dir, end Position) error {
	text, err := dir.ReadFile(endMarkName)
	if err != nil {
		return nil
	}
	if marked, err := decodeRecord[uint64](text); err == nil && end.Index < marked {
		return damaged(dir, lastLogFile(dir), fmt.Errorf("the log ends at entry %d, and ended at entry %d when the server stopped", end.Index, marked))
	}
	return nil
}
