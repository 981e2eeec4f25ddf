package formation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Waits, in ticks. None of them bears on safety.
const (
	retryTicks    = 4   // between calls to a member that has not answered
	rankTicks     = 2   // before proposing, for each server ahead in rank
	maxSetbacks   = 10  // each dead plan stretches rankTicks, up to this factor
	maxProbeTicks = 100 // the longest that a probe's answers stay fresh
	founderTicks  = 5   // the founder's patience for the others to bootstrap
)

// Config describes this server.
type Config struct {
	ID   ServerID
	Name string
	// Expect is bootstrap_expect. With 0 the server never proposes, but it
	// pledges to the plans of others.
	Expect int
	// PinnedClusterID is the config's cluster_id. If it is set, the server
	// founds nothing, and only that cluster may adopt it.
	PinnedClusterID string
	// Witness describes what must be claimed before a cluster is founded, if anything.
	Witness string
}

// Commit tells a server that it belongs to a cluster.
type Commit struct {
	// Plan has no members if the server was adopted, or recovered.
	Plan Plan
	// Founder is set on the proposer, which should start the first election.
	Founder bool
}

// Output is the work that a Machine asks of its caller, in field order.
type Output struct {
	// Persist, if not nil, must be on disk before anything else leaves the
	// server: the requests, the commit, and the result of the last input.
	Persist *State
	// Send may be lost, repeated or reordered.
	Send   []Request
	Commit *Commit
	// Claim is the ID of a plan to claim the witness for. See HandleClaim.
	Claim string
}

// Machine is one server's side of the protocol. Call Output after each input.
// It is not safe for concurrent use. It never changes a slice or plan that it
// was given or has handed out.
type Machine struct {
	cfg   Config
	newID func() string
	state State
	dirty bool
	out   Output

	peers      []Server // live, sorted by ID, without this server
	discovered bool
	barred     bool
	claiming   string // the plan whose claim is under way

	probe      *probe
	probeTicks int // how long the next probe may take
	waited     int // ticks for which this server could have proposed
	setbacks   int // dead plans and failed probes, for back-off

	heard       map[ServerID]bool   // members that gave the answer now awaited
	trouble     map[ServerID]string // why a server has not given it
	sinceAsked  int
	founderWait int // ticks until the founder's commit is released anyway
}

// NewMachine resumes from saved, which is the zero State on a fresh server.
// newID makes random plan IDs. If saved has a cluster, the first Output repeats
// the commit, since a crash may have cut it short.
func NewMachine(cfg Config, saved State, newID func() string) (*Machine, error) {
	if cfg.ID == "" {
		return nil, errors.New("the server has no raft ID")
	}
	if err := saved.Validate(); err != nil {
		return nil, err
	}
	if err := cfg.checkPin(saved.ClusterID); err != nil {
		return nil, err
	}
	m := &Machine{
		cfg: cfg, newID: newID, state: saved, probeTicks: retryTicks,
		heard: map[ServerID]bool{}, trouble: map[ServerID]string{},
	}
	if saved.ClusterID != "" {
		m.releaseCommit(false)
	} else if m.pledged() {
		m.ask()
		m.settle()
	}
	return m, nil
}

func (c Config) checkPin(clusterID string) error {
	if c.PinnedClusterID == "" || clusterID == "" || clusterID == c.PinnedClusterID {
		return nil
	}
	return fmt.Errorf("cluster_id is %q, but this server's raft data belongs to cluster %q: correct cluster_id, or move the data directory's raft folder away to join as a new server",
		c.PinnedClusterID, clusterID)
}

// Output returns the work that has built up, and forgets it.
func (m *Machine) Output() Output {
	out := m.out
	if m.dirty {
		out.Persist = new(m.state)
	}
	m.out, m.dirty = Output{}, false
	return out
}

// SetView replaces the view.
func (m *Machine) SetView(v View) {
	peers := slices.DeleteFunc(slices.Clone(v.Servers), func(s Server) bool { return s.ID == m.cfg.ID || s.ID == "" })
	// If gossip shows one ID twice, the entry with a cluster is the safe one to keep.
	slices.SortFunc(peers, func(a, b Server) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(b.ClusterID, a.ClusterID), cmp.Compare(a.Name, b.Name))
	})
	peers = slices.CompactFunc(peers, func(a, b Server) bool { return a.ID == b.ID })
	// A claim that succeeds bars others, so this must not end its probe.
	m.barred = v.Barred
	if v.Discovered == m.discovered && slices.Equal(peers, m.peers) {
		return
	}
	m.peers, m.discovered = peers, v.Discovered
	if m.free() {
		m.probe = nil
		clear(m.trouble)
		m.maybePropose()
	}
}

// Tick advances the waits. Runner ticks every 50 ms.
func (m *Machine) Tick() {
	if m.free() {
		m.tickProposer()
		return
	}
	if m.founderWait > 0 {
		if m.founderWait--; m.founderWait == 0 {
			m.releaseCommit(true)
		}
	}
	if m.sinceAsked++; m.sinceAsked >= retryTicks {
		m.ask()
	}
}

// Idle reports whether ticks would do nothing until the next other input.
func (m *Machine) Idle() bool {
	if m.free() {
		return !m.mayPropose() && m.probe == nil
	}
	return !m.pledged() && m.founderWait == 0 && len(m.awaited()) == 0
}

// HandleAnswer takes the answer to a request, however late or often it comes.
func (m *Machine) HandleAnswer(a Answer) {
	if m.probe != nil && m.probe.plan.ID == a.PlanID {
		m.probeAnswered(a)
		return
	}
	plan := m.state.Plan
	if plan == nil || plan.ID != a.PlanID || !plan.has(a.From) {
		return
	}
	switch {
	case !m.pledged():
		if a.Verdict == Committed {
			m.heard[a.From] = true
		}
	case a.Verdict == No:
		m.tell(KindDead, m.others(*plan))
		m.release()
		m.trouble[a.From] = a.Reason
		return
	case slices.Contains(m.state.Gone, a.From):
		return
	case a.Verdict == Committed:
		m.commit(*plan, a.From)
	case a.Verdict == Yes && len(m.state.Gone) == 0,
		a.Verdict == Abandoning && len(m.state.Gone) > 0 && subset(m.state.Gone, a.Gone):
		m.heard[a.From] = true
	case a.Verdict == Abandoning:
		m.trouble[a.From] = "is giving up the plan after a force-leave"
	}
	m.settle()
}

// HandleFailure notes that a request got no answer. That decides nothing.
func (m *Machine) HandleFailure(req Request, err error) {
	reason := "did not answer: " + err.Error()
	if m.probe != nil && m.probe.plan.ID == req.Plan.ID {
		m.probeFailed(req.To, reason, retryTicks)
	} else if m.holds(req.Plan.ID) {
		m.trouble[req.To] = reason
	}
}

// ForceLeft declares that a member of the open pledge is gone for good.
// Otherwise it does nothing.
func (m *Machine) ForceLeft(id ServerID) {
	if m.pledged() && id != m.cfg.ID && m.state.Plan.has(id) {
		m.abandon([]ServerID{id})
	}
}

// Adopt makes this server part of the cluster whose leader is calling.
func (m *Machine) Adopt(clusterID string) error {
	switch mine := cmp.Or(m.state.ClusterID, m.cfg.PinnedClusterID, clusterID); {
	case clusterID == "" || len(clusterID) > maxIDLength:
		return errors.New("the adopting leader gave no usable cluster ID")
	case mine != clusterID:
		return fmt.Errorf("%w (%s, not %s)", ErrOtherCluster, mine, clusterID)
	case m.state.ClusterID != "":
	case m.holds(clusterID):
		// A cluster with this ID exists only if every member said yes.
		m.commit(*m.state.Plan, "")
	case m.pledged():
		return ErrOpenPledge
	default:
		m.enter(State{Round: m.state.Round, ClusterID: clusterID})
		m.releaseCommit(false)
	}
	return nil
}

func (m *Machine) free() bool    { return m.state.ClusterID == "" && m.state.Plan == nil }
func (m *Machine) pledged() bool { return m.state.ClusterID == "" && m.state.Plan != nil }

func (m *Machine) holds(planID string) bool { return m.pledged() && m.state.Plan.ID == planID }

// enter moves to a new durable state, and forgets what was heard in the old one.
func (m *Machine) enter(s State) {
	m.state, m.dirty = s, true
	m.probe, m.waited, m.sinceAsked = nil, 0, 0
	clear(m.heard)
	clear(m.trouble)
}

func (m *Machine) pledge(plan Plan) {
	m.enter(State{Round: m.state.Round, Plan: &plan})
}

// release gives up a dead plan. The new round keeps it from being pledged to again.
func (m *Machine) release() {
	m.enter(State{Round: m.state.Round + 1})
	m.setback()
}

// commit joins plan's cluster. informant, if any, is known to have done so already.
func (m *Machine) commit(plan Plan, informant ServerID) {
	m.enter(State{Round: m.state.Round, Plan: &plan, ClusterID: plan.ID})
	m.heard[informant] = true
	founder := plan.Proposer == m.cfg.ID
	if founder || informant == "" {
		m.tell(KindCommitted, slices.DeleteFunc(m.others(plan), func(o Member) bool { return o.ID == informant }))
	}
	if !founder {
		m.releaseCommit(false)
		return
	}
	// An election that starts before the voters run raft costs a whole timeout.
	m.founderWait = founderTicks
	m.settle()
}

func (m *Machine) releaseCommit(founder bool) {
	m.founderWait = 0
	m.out.Commit = &Commit{Plan: Plan{ID: m.state.ClusterID, Witness: m.state.Witness}, Founder: founder}
	if m.state.Plan != nil {
		m.out.Commit.Plan = *m.state.Plan
	}
}

// abandon promises not to commit on the word of gone, and asks the rest to do likewise.
func (m *Machine) abandon(gone []ServerID) {
	if subset(gone, m.state.Gone) {
		return
	}
	next := m.state
	next.Gone = slices.Compact(slices.Sorted(slices.Values(slices.Concat(next.Gone, gone))))
	m.enter(next)
	m.ask()
	m.settle()
}

// settle acts once every member that matters has been heard.
func (m *Machine) settle() {
	if m.free() || len(m.awaited()) > 0 {
		return
	}
	switch {
	case m.founderWait > 0:
		m.releaseCommit(true)
	case !m.pledged():
	case len(m.state.Gone) > 0:
		m.tell(KindDead, m.others(*m.state.Plan))
		m.release()
	default:
		m.commit(*m.state.Plan, "")
	}
}

// awaited lists the members whose answer is still wanted.
func (m *Machine) awaited() []Member {
	if m.state.Plan == nil {
		return nil
	}
	return slices.DeleteFunc(m.others(*m.state.Plan), func(o Member) bool {
		if m.heard[o.ID] || slices.Contains(m.state.Gone, o.ID) {
			return true
		}
		if m.pledged() || m.founderWait > 0 {
			return false
		}
		// Long after the commit, only a live member without a cluster needs telling.
		peer, alive := m.peer(o.ID)
		return !alive || peer.ClusterID != ""
	})
}

// ask repeats the present question to the members that have not answered it.
func (m *Machine) ask() {
	m.sinceAsked = 0
	switch {
	case !m.pledged():
		m.tell(KindCommitted, m.awaited())
	case len(m.state.Gone) > 0:
		m.tell(KindAbandon, m.awaited())
	default:
		// Those who said yes are asked too: one may know the outcome from a
		// member that this server cannot reach.
		m.tell(KindPledge, m.others(*m.state.Plan))
	}
}

func (m *Machine) tell(kind Kind, to []Member) {
	for _, o := range to {
		req := Request{Kind: kind, From: m.cfg.ID, To: o.ID, Plan: *m.state.Plan}
		if kind == KindAbandon {
			req.Gone = m.state.Gone
		}
		m.out.Send = append(m.out.Send, req)
	}
}

func (m *Machine) others(plan Plan) []Member {
	return slices.DeleteFunc(slices.Clone(plan.Members), func(o Member) bool { return o.ID == m.cfg.ID })
}

func (m *Machine) peer(id ServerID) (Server, bool) {
	i, ok := slices.BinarySearchFunc(m.peers, id, func(s Server, id ServerID) int { return cmp.Compare(s.ID, id) })
	if !ok {
		return Server{}, false
	}
	return m.peers[i], true
}

func subset(some, all []ServerID) bool {
	return !slices.ContainsFunc(some, func(id ServerID) bool { return !slices.Contains(all, id) })
}
