package raftstore

import (
	"fmt"

	"github.com/hashicorp/raft"

	"example.com/muster/server/formation"
)

// Voters turns a committed plan into Bootstrap's argument. Every founder must
// write the same first entry, so each address label is the server's ID.
func Voters(plan formation.Plan) []raft.Server {
	var servers []raft.Server
	for _, m := range plan.Members {
		servers = append(servers, raft.Server{Suffrage: raft.Voter, ID: raft.ServerID(m.ID), Address: raft.ServerAddress(m.ID)})
	}
	return servers
}

// Bootstrap writes a new cluster's first configuration. Call it before
// raft.NewRaft. It does nothing if servers is empty or raft has a log or a
// snapshot, so it may run at every start.
//
// raft.BootstrapCluster saves the term and then the entry, and after a crash
// between the two it refuses to run again. Here a term alone counts for nothing.
func (s *Store) Bootstrap(servers []raft.Server) error {
	scratch := raft.NewInmemStore()
	started, err := raft.HasExistingState(s.Log, scratch, s.Snapshots)
	if err != nil || started || len(servers) == 0 {
		return err
	}
	var entry raft.Log
	err = raft.BootstrapCluster(s.offlineConfig(), scratch, scratch, s.Snapshots, nil, raft.Configuration{Servers: servers})
	if err == nil {
		err = scratch.GetLog(1, &entry)
	}
	if err != nil {
		return fmt.Errorf("cannot bootstrap raft: %w", err)
	}
	term, err := s.Stable.GetUint64([]byte(termKey))
	if err == nil && term < entry.Term {
		err = s.Stable.SetUint64([]byte(termKey), entry.Term)
	}
	if err == nil {
		err = s.Log.StoreLog(&entry)
	}
	if err != nil {
		return fmt.Errorf("cannot save raft's first configuration: %w", err)
	}
	return nil
}

// checkBootstrap refuses to found the cluster a second time, as a founder that has lost its log would.
func (s *Store) checkBootstrap() error {
	state, err := s.Formation.Load()
	if err == nil && state.Plan != nil && state.ClusterID != "" && s.Term() > 1 && s.End().Index == 0 {
		return damaged(s.dir, lastLogFile(s.dir), fmt.Errorf("the log is empty, though this server has been through %d terms", s.Term()))
	}
	return err
}

// Term returns the saved term. It waits for a save that is under way.
func (s *Store) Term() uint64 {
	term, _ := s.Stable.GetUint64([]byte(termKey))
	return term
}

// ForfeitVotes makes sure that this server gives no vote in any term up to this one, in case it has given one and
// forgotten. Call it before raft.NewRaft.
func (s *Store) ForfeitVotes(term uint64) error {
	if term < s.Term() {
		return nil
	}
	// The term goes last: until it is saved, the next start comes here again.
	err := s.Stable.SetUint64([]byte(voteTermKey), term)
	if err == nil {
		err = s.Stable.Set([]byte(voteKey), []byte("nobody"))
	}
	if err == nil {
		err = s.Stable.SetUint64([]byte(termKey), term)
	}
	return err
}

// HasTerm reports whether raft may have run here before.
func (s *Store) HasTerm() bool {
	term, err := s.Stable.GetUint64([]byte(termKey))
	return err != nil || term > 0
}
