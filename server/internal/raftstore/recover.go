package raftstore

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
	"example.com/muster/server/formation"
)

// ErrNoData is wrapped by the error for a directory with nothing to recover.
var ErrNoData = errors.New("holds no raft data")

// Recovery describes what Recover would start from.
type Recovery struct {
	ServerID  raft.ServerID
	ClusterID string
	// LastIndex is the last entry that is kept, whether or not the lost quorum had committed it.
	LastIndex uint64
	// Voters are the present voters. Recover replaces them with ServerID alone.
	Voters []raft.Server
}

// PlanRecovery reads the data directory at path, and changes nothing. It
// refuses one that is in use (*datadir.InUseError) or empty (ErrNoData).
func PlanRecovery(path string) (plan Recovery, err error) {
	err = offline(path, readOnly, func(_ *Store, r Recovery) error {
		plan = r
		return nil
	})
	return plan, err
}

// Recover makes the stopped server at path its cluster's only voter, with its
// data and cluster ID. fsm must be empty, and is to be thrown away afterwards.
// It refuses what PlanRecovery does, and may be repeated after a crash.
func Recover(path string, fsm raft.FSM) error {
	return offline(path, readWrite, func(s *Store, r Recovery) error {
		self := raft.Server{Suffrage: raft.Voter, ID: s.ID, Address: raft.ServerAddress(s.ID)}
		for _, v := range r.Voters {
			if v.ID == s.ID {
				self = v
			}
		}
		// Without the founding plan, this server never again urges a founder to bootstrap the old voters.
		if err := s.Formation.Save(formation.State{ClusterID: r.ClusterID}); err != nil {
			return err
		}
		_, transport := raft.NewInmemTransport(self.Address) // only encodes the label
		return raft.RecoverCluster(s.offlineConfig(), fsm, s.Log, s.Stable, s.Snapshots, transport, raft.Configuration{Servers: []raft.Server{self}})
	})
}

func offline(path string, mode access, use func(*Store, Recovery) error) (err error) {
	noData := fmt.Errorf("%s %w: pass the -data-dir of a stopped server that belonged to the cluster", path, ErrNoData)
	dir, err := datadir.OpenExisting(path)
	if errors.Is(err, fs.ErrNotExist) {
		return noData
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := loadIdentity(dir); errors.Is(err, fs.ErrNotExist) {
		return noData
	}
	s, err := open(dir, mode, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	r, err := s.describe()
	if err != nil {
		return err
	}
	if r.LastIndex == 0 || r.ClusterID == "" {
		return noData
	}
	return use(s, r)
}

func (s *Store) describe() (Recovery, error) {
	state, stateErr := s.Formation.Load()
	last, lastErr := s.Log.LastIndex()
	snapshots, listErr := s.Snapshots.List()
	if err := errors.Join(stateErr, lastErr, listErr); err != nil {
		return Recovery{}, err
	}
	var snapshot raft.SnapshotMeta
	if len(snapshots) > 0 {
		snapshot = *snapshots[0]
	}
	latest := snapshot.Configuration
	for index := last; index > snapshot.Index; index-- {
		var entry raft.Log
		if err := s.Log.GetLog(index, &entry); err != nil {
			return Recovery{}, fmt.Errorf("cannot read raft entry %d: %w", index, err)
		}
		if entry.Type == raft.LogConfiguration {
			latest = raft.DecodeConfiguration(entry.Data)
			break
		}
	}
	r := Recovery{ServerID: s.ID, ClusterID: state.ClusterID, LastIndex: max(last, snapshot.Index)}
	for _, server := range latest.Servers {
		if server.Suffrage == raft.Voter {
			r.Voters = append(r.Voters, server)
		}
	}
	return r, nil
}

func (s *Store) offlineConfig() *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID, conf.Logger = s.ID, hclog.NewNullLogger()
	return conf
}
