package raftstore

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"hash"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
)

// syncEvery keeps one sync of a large snapshot from holding up the log's, and from looking like a stall.
const syncEvery = 8 << 20

// Create starts a snapshot.
func (s *Snapshots) Create(version raft.SnapshotVersion, index, term uint64, c raft.Configuration, cIndex uint64, t raft.Transport) (raft.SnapshotSink, error) {
	meta := snapshotMeta{SnapshotMeta: raft.SnapshotMeta{
		Version: version, ID: fmt.Sprintf("%d-%d-%d", term, index, s.stamp()),
		Index: index, Term: term, Configuration: c, ConfigurationIndex: cIndex,
	}}
	if s.memory != nil {
		inner, err := s.memory.Create(version, index, term, c, cIndex, t)
		return &memorySink{SnapshotSink: inner, store: s}, err
	}
	k := &sink{store: s, meta: meta, name: snapshotsName + "/" + meta.ID + unfinished, sum: newStateSum()}
	err := disk.MkdirAll(s.dir.FS(), s.dir.Join(k.name))
	if err == nil {
		k.file, err = s.dir.FS().Open(s.dir.Join(k.name+stateName), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	}
	if err != nil {
		_ = k.Cancel()
		return nil, err
	}
	k.out = bufio.NewWriterSize((*sinkFile)(k), 32<<10)
	return k, nil
}

// stamp is the time in milliseconds, and never the same twice.
func (s *Snapshots) stamp() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stamped = max(s.stamped+1, time.Now().UnixMilli())
	return s.stamped
}

type sink struct {
	out   *bufio.Writer
	store *Snapshots
	meta  snapshotMeta
	// name is the folder's, as it is now.
	name   string
	file   disk.File
	sum    hash.Hash64
	synced int64
	closed bool
}

type sinkFile sink

func (k *sinkFile) Write(p []byte) (int, error) {
	n, err := k.file.WriteAt(p, k.meta.Size)
	if watch, ok := k.store.dir.FS().(*disk.Watch); ok && disk.IsFull(err) {
		watch.Want(k.meta.Size + int64(len(p)) + syncEvery/8)
	}
	k.sum.Write(p[:n])
	if k.meta.Size += int64(n); err == nil && k.meta.Size-k.synced >= syncEvery {
		k.synced, err = k.meta.Size, k.file.Sync()
	}
	return n, err
}

func (k *sink) Write(p []byte) (int, error) { return k.out.Write(p) }

func (k *sink) ID() string { return k.meta.ID }

// Close makes the snapshot durable under its final name, or else removes it.
func (k *sink) Close() error {
	if k.closed {
		return nil
	}
	if err := k.finish(); err != nil {
		_ = k.Cancel()
		return err
	}
	k.closed = true
	k.store.reap(false)
	return nil
}

func (k *sink) finish() error {
	dir := k.store.dir
	if err := k.out.Flush(); err != nil {
		return err
	}
	if err := cmp.Or(k.file.Sync(), k.file.Close()); err != nil {
		return err
	}
	k.meta.CRC = k.sum.Sum(nil)
	k.meta.MetaCRC = k.meta.checksum()
	text, err := json.Marshal(k.meta)
	if err != nil {
		return err
	}
	// This also syncs the folder, and so the state's name.
	if err := dir.WriteFile(k.name+metaName, text); err != nil {
		return err
	}
	final := snapshotsName + "/" + k.meta.ID
	if err := dir.FS().Rename(dir.Join(k.name), dir.Join(final)); err != nil {
		return err
	}
	k.name = final
	if err := dir.FS().SyncDir(dir.Join(snapshotsName)); err != nil {
		return err
	}
	return k.store.add(k.meta)
}

func (k *sink) Cancel() error {
	if k.closed {
		return nil
	}
	if k.closed = true; k.file != nil {
		_ = k.file.Close()
	}
	return k.store.remove(k.name)
}

// remove first renames a folder, so that a crash cannot leave half of a snapshot that looks finished.
func (s *Snapshots) remove(name string) error {
	fsys, path := s.dir.FS(), s.dir.Join(name)
	if !strings.HasSuffix(path, unfinished) {
		if err := fsys.Rename(path, path+unfinished); err != nil {
			return err
		}
		if err := fsys.SyncDir(s.dir.Join(snapshotsName)); err != nil {
			return err
		}
		path += unfinished
	}
	return disk.RemoveAll(fsys, path)
}

type memorySink struct {
	raft.SnapshotSink
	store *Snapshots
}

func (k *memorySink) Close() error {
	list, err := k.store.memory.List()
	if err != nil {
		return err
	}
	return k.store.add(snapshotMeta{SnapshotMeta: *list[0]})
}
