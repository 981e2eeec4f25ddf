package server

import (
	"errors"
	"slices"

	"example.com/muster/internal/datadir"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/internal/replica"
	"example.com/muster/server/state"
)

// Recovery describes what Recover would do to a stopped server's data directory.
type Recovery struct {
	ClusterID string
	// LastIndex is the last raft entry that is kept.
	LastIndex uint64
	// LastTerm is that entry's term. Among survivors it counts first: a deposed leader's log may be longer, and lack acknowledged writes.
	LastTerm uint64
	// Doubt says why the directory may be older than what the server acknowledged, if there is a reason to think so.
	Doubt string
	// Survivor becomes the only voter, and Dropped are the voters that it replaces.
	Survivor string
	Dropped  []string
}

// PlanRecovery changes nothing. It refuses a directory that is empty or in use.
func PlanRecovery(path string) (Recovery, error) {
	plan, err := raftstore.PlanRecovery(path)
	if err != nil {
		return Recovery{}, err
	}
	dir, err := datadir.OpenExisting(path)
	if err != nil {
		return Recovery{}, err
	}
	defer dir.Close()
	labels := readLabels(dir)
	describe := func(id string) string { return labels[id].describe(id) }
	r := Recovery{ClusterID: plan.ClusterID, LastIndex: plan.LastIndex, LastTerm: plan.LastTerm, Doubt: plan.Doubt, Survivor: describe(string(plan.ServerID))}
	for _, voter := range plan.Voters {
		if voter.ID != plan.ServerID {
			r.Dropped = append(r.Dropped, describe(string(voter.ID)))
		}
	}
	slices.Sort(r.Dropped)
	return r, nil
}

// Recover makes the stopped server at path its cluster's only voter, keeping its data and the cluster ID.
// The cluster gets a new generation, so that a dropped server which comes back cannot rejoin with a log that differs.
func Recover(path string) error {
	plan, err := raftstore.PlanRecovery(path)
	if err != nil {
		return err
	}
	dir, err := datadir.OpenExisting(path)
	if err != nil {
		return err
	}
	// The generation goes first: after a crash in between, this server is cut off, but never a second leader.
	if err := errors.Join(replica.NewGeneration(dir, plan.ClusterID), dir.Close()); err != nil {
		return err
	}
	return raftstore.Recover(path, state.New())
}
