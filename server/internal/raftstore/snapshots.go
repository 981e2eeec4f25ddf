package raftstore

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
)

// A snapshot is a folder named TERM-INDEX-TIME that holds these two files, as raft's own file store lays it out.
const (
	snapshotsName = datadir.RaftDir + "/snapshots"
	metaName      = "/meta.json"
	stateName     = "/state.bin"
	unfinished    = ".tmp"
	snapshotsKept = 2
)

type snapshotMeta struct {
	raft.SnapshotMeta
	// CRC is the CRC-64 of the state. MetaCRC covers the other fields; release 0.1.0 wrote none.
	CRC     []byte
	MetaCRC uint32 `json:",omitempty"`
}

func (m snapshotMeta) position() Position { return Position{m.Term, m.Index} }

func (m snapshotMeta) checksum() uint32 {
	m.MetaCRC = 0
	text, _ := json.Marshal(m)
	return crc32.ChecksumIEEE(text)
}

// positionInName reads a snapshot's folder name.
func positionInName(id string) (p Position, ok bool) {
	_, err := fmt.Sscanf(id, "%d-%d-", &p.Term, &p.Index)
	return p, err == nil && !strings.HasSuffix(id, unfinished)
}

// Snapshots is the raft.SnapshotStore. Unlike raft's own it opens on a full disk, and skips no damage in silence.
type Snapshots struct {
	// unchecked is Limits.SendUnchecked.
	unchecked bool

	dir *datadir.Dir
	// memory is set for a Dir in memory.
	memory raft.SnapshotStore

	mu sync.Mutex
	// kept is newest first.
	kept    []snapshotMeta
	stamped int64
}

// load makes sure that a readable snapshot and the log together hold every entry.
func (s *Snapshots) load(log *Log) error {
	entries, err := s.dir.FS().ReadDir(s.dir.Join(snapshotsName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cannotOpen(s.dir, snapshotsName, err)
	}
	var found []snapshotMeta
	for _, e := range entries {
		if p, ok := positionInName(e.Name); ok && e.Type.IsDir() {
			found = append(found, snapshotMeta{SnapshotMeta: raft.SnapshotMeta{ID: e.Name, Term: p.Term, Index: p.Index}})
		}
	}
	slices.SortFunc(found, func(a, b snapshotMeta) int {
		return cmp.Or(b.position().Compare(a.position()), cmp.Compare(b.ID, a.ID))
	})
	var problem error
	for _, named := range found {
		meta, file, err := s.open(named.ID)
		if err == nil {
			s.kept = []snapshotMeta{meta}
			_ = file.Close()
			break
		}
		// An older snapshot stands in only if the log reaches this one.
		term, held := log.termAt(named.Index)
		if _, rotted := errors.AsType[*DamageError](err); !rotted || !held || term != named.Term {
			return err
		}
		problem = cmp.Or(problem, err)
	}
	if first, _ := log.bounds(); first > s.Newest().Index+1 {
		return cmp.Or(problem, damaged(s.dir, snapshotsName, fmt.Errorf("the log starts at entry %d, and no snapshot holds the entries before it", first)))
	}
	if i := slices.IndexFunc(found, func(m snapshotMeta) bool { return m.ID == s.newestMeta().ID }); i >= 0 && i+1 < len(found) {
		s.kept = append(s.kept, found[i+1])
	}
	return nil
}

// open checks a whole snapshot against its checksums.
func (s *Snapshots) open(id string) (meta snapshotMeta, _ disk.File, _ error) {
	name := snapshotsName + "/" + id
	text, err := s.dir.ReadFile(name + metaName)
	if err != nil {
		return meta, nil, cannotOpen(s.dir, name, err)
	}
	named, _ := positionInName(id)
	if json.Unmarshal(text, &meta) != nil || meta.ID != id || meta.position() != named || (meta.MetaCRC != 0 && meta.MetaCRC != meta.checksum()) {
		return meta, nil, damaged(s.dir, name, errors.New("its meta.json is unreadable"))
	}
	file, err := s.dir.FS().Open(s.dir.Join(name+stateName), os.O_RDONLY)
	if err != nil {
		return meta, nil, cannotOpen(s.dir, name, err)
	}
	if _, err = io.Copy(io.Discard, meta.checked(file, errChecksum)); err != nil {
		_ = file.Close()
		return meta, nil, damaged(s.dir, name, err)
	}
	return meta, file, nil
}

func (s *Snapshots) verify(id string) error {
	_, file, err := s.open(id)
	if err != nil {
		return err
	}
	return file.Close()
}

func (s *Snapshots) newestMeta() snapshotMeta {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.kept) == 0 {
		return snapshotMeta{}
	}
	return s.kept[0]
}

// Newest returns the last entry that the newest snapshot includes.
func (s *Snapshots) Newest() Position { return s.newestMeta().position() }

// List names only the newest, or raft would fall back to an older one without asking whether the log bridges the gap.
func (s *Snapshots) List() ([]*raft.SnapshotMeta, error) {
	if meta := s.newestMeta(); meta.ID != "" {
		return []*raft.SnapshotMeta{&meta.SnapshotMeta}, nil
	}
	return nil, nil
}

// Open returns a snapshot's state, after reading it through once. It is checked again as it is read.
func (s *Snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	if s.memory != nil {
		return s.memory.Open(id)
	}
	meta, file, err := s.open(id)
	if err != nil {
		return nil, nil, err
	}
	content := meta.checked(file, damaged(s.dir, snapshotsName+"/"+id, errChecksum))
	if s.unchecked {
		content = io.NewSectionReader(file, 0, meta.Size)
	}
	return &meta.SnapshotMeta, struct {
		io.Reader
		io.Closer
	}{content, file}, nil
}

// add records a finished snapshot.
func (s *Snapshots) add(meta snapshotMeta) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Raft would take a slow snapshot of its own for newer than one that it has installed meanwhile.
	if len(s.kept) > 0 && s.kept[0].Index > meta.Index {
		return errors.New("a newer snapshot has arrived")
	}
	s.kept = slices.Insert(s.kept[:min(len(s.kept), snapshotsKept-1)], 0, meta)
	return nil
}

// reap removes the older snapshots that are not kept and, if no sink can be at work, the unfinished ones.
func (s *Snapshots) reap(idle bool) {
	entries, _ := s.dir.FS().ReadDir(s.dir.Join(snapshotsName))
	for _, e := range entries {
		s.mu.Lock()
		kept := slices.ContainsFunc(s.kept, func(m snapshotMeta) bool { return m.ID == e.Name })
		s.mu.Unlock()
		p, finished := positionInName(e.Name)
		if !kept && ((finished && p.Index < s.Newest().Index) || (idle && strings.HasSuffix(e.Name, unfinished))) {
			_ = s.remove(snapshotsName + "/" + e.Name)
		}
	}
}
