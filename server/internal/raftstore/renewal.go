package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/server/formation"
)

const (
	// GenerationFile exists once the cluster has been through a recovery.
	GenerationFile = datadir.RaftDir + "/generation"

	renewalName = "mended.json"
	asidePrefix = datadir.RaftDir + ".damaged-"
	asideKept   = 2
)

// ErrCannotMove is wrapped by the error for a raft folder that cannot be renamed, as when it is a mount point.
var ErrCannotMove = errors.New("cannot move the damaged raft data aside")

// Renewal replaces a damaged raft folder with an empty one that belongs to the same cluster, under a new raft ID.
// It is on disk before it starts, so that no crash can leave a fresh server that would found a cluster of its own.
type Renewal struct {
	ClusterID string `json:"cluster_id"`
	// Generation is the content of GenerationFile, if there is to be one.
	Generation string    `json:"generation,omitempty"`
	Why        string    `json:"why"`
	At         time.Time `json:"at"`
	// Replaces is the old raft ID.
	Replaces string `json:"replaces"`
	// Aside is the name under which the old folder is kept.
	Aside string `json:"aside"`
	Done  bool   `json:"done"`
}

// Renew records the renewal, which the next Open carries out. The store must be closed.
func Renew(dir *datadir.Dir, r Renewal) error {
	fsys := dir.FS()
	entries, err := fsys.ReadDir(dir.Path())
	if err != nil {
		return err
	}
	// Older ones go first, since the new data needs their room.
	entries = slices.DeleteFunc(entries, func(e disk.Entry) bool { return !strings.HasPrefix(e.Name, asidePrefix) || !e.Type.IsDir() })
	for _, e := range entries[:max(len(entries)-asideKept+1, 0)] {
		if err := disk.RemoveAll(fsys, dir.Join(e.Name)); err != nil {
			return err
		}
	}
	r.Aside = asidePrefix + r.At.UTC().Format("20060102T150405.000Z")
	return r.save(dir)
}

func (r Renewal) save(dir *datadir.Dir) error {
	text, err := encodeRecord(r)
	if err != nil {
		return err
	}
	return dir.WriteFile(renewalName, text)
}

// LastRenewal returns the newest renewal, if any, and whether its old folder is still there.
func LastRenewal(dir *datadir.Dir) (_ Renewal, kept bool) {
	r, err := readRenewal(dir)
	if err != nil || !r.Done {
		return r, false
	}
	_, err = dir.FS().Stat(dir.Join(r.Aside))
	return r, err == nil
}

func readRenewal(dir *datadir.Dir) (Renewal, error) {
	text, err := dir.ReadFile(renewalName)
	if err != nil {
		return Renewal{}, err
	}
	return decodeRecord[Renewal](text)
}

// finishRenewal may be repeated after a crash at any step.
func finishRenewal(dir *datadir.Dir, limits Limits, logger hclog.Logger) error {
	r, err := readRenewal(dir)
	if err != nil || r.Done {
		return nil
	}
	fsys, folder, aside := dir.FS(), dir.Join(datadir.RaftDir), dir.Join(r.Aside)
	if _, err = fsys.Stat(aside); errors.Is(err, fs.ErrNotExist) {
		if err = fsys.Rename(folder, aside); errors.Is(err, fs.ErrNotExist) {
			err = fsys.Mkdir(aside)
		}
	} else if err == nil {
		// This one was never finished, and so never used.
		err = disk.RemoveAll(fsys, folder)
	}
	if err == nil {
		err = fsys.SyncDir(dir.Path())
	}
	if err != nil {
		return fmt.Errorf("%w: %w; stop the server, empty %s by hand, and remove %s", ErrCannotMove, err, folder, dir.Join(renewalName))
	}
	s, err := open(dir, readWrite, limits, logger)
	if err != nil {
		return err
	}
	if r.Generation != "" {
		err = dir.WriteFile(GenerationFile, []byte(r.Generation))
	}
	if err := cmp.Or(err, s.Formation.Save(formation.State{ClusterID: r.ClusterID}), s.Close()); err != nil {
		return err
	}
	r.Done = true
	return r.save(dir)
}

// Identity returns the raft ID and the cluster ID of a folder that may be too damaged to open, as far as they can be read.
func Identity(dir *datadir.Dir) (id, clusterID string) {
	self, err := loadIdentity(dir)
	if err != nil {
		return "", ""
	}
	return self.ID, self.Formation.ClusterID
}
