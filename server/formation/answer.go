package formation

import (
	"fmt"
	"slices"
)

// HandlePledge answers a call from another server. An error is no answer at
// all, and must never be taken for a no.
func (m *Machine) HandlePledge(req Request) (Answer, error) {
	if req.To != m.cfg.ID {
		return Answer{}, fmt.Errorf("%w: it names %s, and this is %s", ErrWrongServer, req.To, m.cfg.ID)
	}
	if err := req.validate(); err != nil {
		return Answer{}, err
	}
	plan := req.Plan
	answer := Answer{From: m.cfg.ID, PlanID: plan.ID}
	switch req.Kind {
	case KindProbe:
		answer.Verdict, answer.Round = Ready, m.state.Round
		if answer.Reason = m.objection(plan); answer.Reason != "" {
			answer.Verdict = NotReady
		}
		return answer, nil
	case KindPledge:
		if me, _ := plan.member(m.cfg.ID); me.Round == m.state.Round && m.objection(plan) == "" {
			m.pledge(plan)
		}
	case KindAbandon:
		if m.holds(plan.ID) {
			m.abandon(req.Gone)
		}
	case KindCommitted:
		if m.holds(plan.ID) && !slices.Contains(m.state.Gone, req.From) || m.mayRejoin(req) {
			m.commit(plan, req.From)
		}
	case KindDead:
		if m.holds(plan.ID) {
			m.release()
		}
	default:
		return Answer{}, fmt.Errorf("unknown kind of pledge call %.40q: is the caller a newer release?", req.Kind)
	}

	switch {
	case m.state.ClusterID == plan.ID:
		answer.Verdict = Committed
	case !m.holds(plan.ID):
		m.refuse(plan)
		answer.Verdict, answer.Reason = No, m.objection(plan)
		if answer.Reason == "" {
			answer.Reason = "has moved on from that plan"
		}
	case len(m.state.Gone) > 0:
		answer.Verdict, answer.Gone = Abandoning, m.state.Gone
	default:
		answer.Verdict = Yes
	}
	return answer, nil
}

// objection says why this server would not pledge to plan now, or "".
func (m *Machine) objection(plan Plan) string {
	switch {
	case m.state.ClusterID != "":
		return "belongs to cluster " + m.state.ClusterID
	case m.pledged():
		return "has pledged to another plan"
	case m.cfg.PinnedClusterID != "":
		return "has cluster_id set"
	case m.cfg.Expect != 0 && (m.cfg.Expect != plan.Expect || m.cfg.Expect > len(plan.Members)):
		return fmt.Sprintf("has bootstrap_expect = %d", m.cfg.Expect)
	case m.cfg.Witness != plan.Witness:
		return fmt.Sprintf("has %s, and the proposer has %s", describeWitness(m.cfg.Witness), describeWitness(plan.Witness))
	}
	for _, p := range m.peers {
		if p.ClusterID != "" {
			return fmt.Sprintf("sees %s, which belongs to cluster %s", p.Name, p.ClusterID)
		}
		if !p.Pinned && !plan.has(p.ID) {
			return fmt.Sprintf("sees %s, which the plan leaves out", p.Name)
		}
	}
	return ""
}

// refuse makes sure that this server never pledges to plan. A server with a
// cluster never pledges again anyway.
func (m *Machine) refuse(plan Plan) {
	me, _ := plan.member(m.cfg.ID)
	if m.state.ClusterID != "" || me.Round < m.state.Round {
		return
	}
	m.state.Round, m.dirty = me.Round+1, true
}

// mayRejoin covers a member that had committed, was forced to leave, and came
// back. The others gave up its plan, yet cannot form a cluster beside it, and
// it cannot elect a leader to adopt them. So they take up the plan again.
func (m *Machine) mayRejoin(req Request) bool {
	caller, _ := m.peer(req.From)
	if !m.free() || caller.ClusterID != req.Plan.ID || m.cfg.checkPin(req.Plan.ID) != nil {
		return false
	}
	return !slices.ContainsFunc(m.peers, func(p Server) bool { return p.ClusterID != "" && p.ClusterID != req.Plan.ID })
}
