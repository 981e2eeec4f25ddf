package raftstore

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
)

// ErrNoData is wrapped by the error for a directory with nothing to recover.
var ErrNoData = errors.New("holds no raft data")

// Recovery describes what Recover would start from.
type Recovery struct {
	ServerID  raft.ServerID
	ClusterID string
	// LastIndex is the last entry that is kept, whether or not the lost quorum had committed it.
	LastIndex uint64
	// LastTerm is that entry's term, which counts before the index in choosing among survivors.
	LastTerm uint64
	Doubt    string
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
		founded, err := s.Formation.Load()
		if err == nil {
			err = s.Formation.Save(founded.WithoutPlan())
		}
		if err != nil {
			return err
		}
		_, transport := raft.NewInmemTransport(self.Address) // only encodes the label
		if err := raft.RecoverCluster(s.offlineConfig(), fsm, s.Log, s.Stable, s.Snapshots, transport, raft.Configuration{Servers: []raft.Server{self}}); err != nil {
			return err
		}
		// The operator has declared this data to be the truth, copy or not.
		s.Trust()
		return s.Checkpoint(s.End())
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
	s, err := open(dir, mode, Limits{}, hclog.NewNullLogger())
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
	latest, configErr := s.Configuration()
	end := s.End()
	r := Recovery{ServerID: s.ID, ClusterID: state.ClusterID, LastIndex: end.Index, LastTerm: end.Term, Doubt: s.Doubt()}
	for _, server := range latest.Servers {
		if server.Suffrage == raft.Voter {
			r.Voters = append(r.Voters, server)
		}
	}
	return r, errors.Join(stateErr, configErr)
}

func (s *Store) offlineConfig() *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID, conf.Logger = s.ID, hclog.NewNullLogger()
	return conf
}
