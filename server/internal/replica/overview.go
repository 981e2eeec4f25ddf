package replica

import (
	"context"
	"slices"

	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
)

// AutopilotState is Health, with what each server says of its own disk and data.
func (r *Replica) AutopilotState(ctx context.Context, address func(id string) string) (model.AutopilotState, error) {
	h, err := r.Health(ctx, address)
	if err != nil {
		return model.AutopilotState{}, err
	}
	st := model.AutopilotState{
		Healthy: h.Healthy, FailureTolerance: h.FailureTolerance, OptimisticFailureTolerance: h.FailureTolerance, Leader: r.ID(),
		Voters: []string{}, Servers: map[string]model.AutopilotServer{}, Capability: r.Level(), Problems: h.Problems,
	}
	// The leader's index is from the same round of pings as the others', or a busy cluster would always seem to lag.
	var end uint64
	if i := slices.IndexFunc(h.Servers, func(s model.ServerHealth) bool { return s.ID == st.Leader }); i >= 0 {
		end = h.Servers[i].LastIndex
	}
	statuses := r.survey.statuses()
	for _, s := range h.Servers {
		status := statuses[s.ID]
		if s.ID == st.Leader {
			status = Status{Capability: capability.Current, Troubles: r.ownTroubles()}
		}
		if st.Servers[s.ID] = describeServer(s, status, end); s.Voter {
			st.Voters = append(st.Voters, s.ID)
		}
	}
	return st, nil
}

func describeServer(h model.ServerHealth, own Status, leaderEnd uint64) model.AutopilotServer {
	s := model.AutopilotServer{
		ID: h.ID, Name: h.Name, Address: h.Address, NodeStatus: h.SerfStatus, Version: h.Version, LastContact: h.LastContact,
		LastTerm: h.LastTerm, LastIndex: h.LastIndex, Healthy: h.Healthy, StableSince: h.StableSince,
		Status: string(autopilot.RaftNonVoter), NodeType: string(autopilot.NodeVoter), Disk: diskState(own),
	}
	if h.Leader {
		s.Status = string(autopilot.RaftLeader)
	} else if h.Voter {
		s.Status = string(autopilot.RaftVoter)
	}
	if h.LastIndex > 0 {
		s.Lag = new(leaderEnd - min(h.LastIndex, leaderEnd))
	}
	for _, f := range own.Troubles {
		s.Troubles = append(s.Troubles, model.Problem{Reason: string(f.Code), Detail: f.Detail, Hint: f.Hint})
	}
	return s
}

func diskState(own Status) model.DiskState {
	if own.Capability < capability.V2 {
		return model.DiskUnknown
	}
	for _, f := range own.Troubles {
		switch f.Code {
		case fault.DiskNearlyFull:
			return model.DiskNearlyFull
		case fault.DiskFull:
			return model.DiskFull
		case fault.DiskStalled:
			return model.DiskStalled
		case fault.DiskFailing:
			return model.DiskFailing
		}
	}
	return model.DiskOK
}

// Verdict is the sum of Health without its test write, and so never waits. A follower goes by the servers that it
// reaches, and by what they say of themselves.
func (r *Replica) Verdict() (healthy bool, failureTolerance int) {
	n := r.node()
	if n == nil || !r.hasWorkingLeader(n) {
		return false, 0
	}
	healthy = len(r.problems()) == 0
	if engine := r.autopilot.Load(); engine != nil {
		st := engine.GetState()
		return healthy && st.Healthy, st.FailureTolerance
	}
	voters, fit := len(n.Voters()), len(r.fitVoters())
	return healthy && fit == voters, max(fit-(voters/2+1), 0)
}
