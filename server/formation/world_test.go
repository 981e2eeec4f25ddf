package formation

import (
	"fmt"
	"slices"
)

// world is a set of real Machines with simulated disks and a simulated network.
// It watches every save and every answer for a breach of safety.
type world struct {
	nodes   []*node
	network []packet
	plans   map[string]*record
	made    int
	breach  error
	trace   func(format string, args ...any)
	witness witness

	// tamper lets a test stand in for a broken implementation.
	tamper func(n *node, before State, a *Answer)
}

type node struct {
	cfg     Config
	disk    State
	machine *Machine // nil while down
	view    View
	gone    bool // never comes back
	started bool // has been given its commit since it last started
	// crashAt makes the next save the node's last act.
	crashAt crashPoint
	// claim is the plan whose claim the witness has not answered yet.
	claim string
}

type crashPoint int

const (
	never crashPoint = iota
	beforeSave
	afterSave
)

// packet is a request, or with answer set, the answer on its way back.
type packet struct {
	req    Request
	answer *Answer
}

// record is what an all-seeing observer knows of one plan.
type record struct {
	plan                     Plan
	yes, no, joined, founder map[ServerID]bool
	forced                   map[ServerID]bool
	// revived is set once a member has rejoined the plan after giving it up.
	revived bool
}

func newWorld() *world {
	return &world{plans: map[string]*record{}, trace: func(string, ...any) {}}
}

func (w *world) add(cfg Config) *node {
	cfg.Name, cfg.Witness = string(cfg.ID), w.witness.name
	n := &node{cfg: cfg}
	w.nodes = append(w.nodes, n)
	w.start(n)
	return n
}

func (w *world) node(id ServerID) *node {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.cfg.ID == id })]
}

func (w *world) start(n *node) {
	m, err := NewMachine(n.cfg, n.disk, func() string {
		w.made++
		return fmt.Sprint("p", w.made)
	})
	if err != nil {
		w.fail("%s cannot start: %v", n.cfg.ID, err)
		return
	}
	n.machine, n.started, n.view, n.claim = m, false, View{}, ""
	w.step(n, func(*Machine) {})
}

func (n *node) server() Server {
	return Server{ID: n.cfg.ID, Name: n.cfg.Name, Expect: n.cfg.Expect, ClusterID: n.disk.ClusterID, Pinned: n.cfg.PinnedClusterID != ""}
}

func (w *world) setView(n *node, v View) {
	n.view = v
	w.step(n, func(m *Machine) { m.SetView(v) })
}

// step gives n one input and does its I/O. It reports whether n lived to reply.
func (w *world) step(n *node, input func(*Machine)) bool {
	if n.machine == nil {
		return false
	}
	input(n.machine)
	out := n.machine.Output()
	if out.Persist != nil {
		if n.crashAt != beforeSave {
			w.save(n, *out.Persist)
		}
		if n.crashAt != never {
			w.trace("%s crashes", n.cfg.ID)
			n.machine, n.crashAt = nil, never
			return false
		}
	}
	for _, req := range out.Send {
		w.network = append(w.network, packet{req: req})
	}
	if out.Claim != "" {
		w.askWitness(n, out.Claim)
	}
	if c := out.Commit; c != nil {
		w.trace("%s starts raft in %s, founder=%v", n.cfg.ID, c.Plan.ID, c.Founder)
		if n.started || c.Plan.ID != n.disk.ClusterID {
			w.fail("%s got a second or an unsaved commit", n.cfg.ID)
		}
		n.started = true
		if r := w.plans[c.Plan.ID]; c.Founder {
			if r.founder[n.cfg.ID] = true; len(r.founder) > 1 {
				w.fail("%s has two founders", c.Plan.ID)
			}
		}
	}
	return true
}

func (w *world) save(n *node, next State) {
	id, last := n.cfg.ID, n.disk
	n.disk = next
	if last.ClusterID != "" && next.ClusterID != last.ClusterID {
		w.fail("%s left cluster %s", id, last.ClusterID)
	}
	if last.Plan != nil && next.Plan == nil {
		w.trace("%s gives up %s", id, last.Plan.ID)
		w.record(*last.Plan).no[id] = true
		w.check(w.record(*last.Plan))
	}
	if next.Plan == nil {
		return
	}
	if next.Plan.Witness != n.cfg.Witness || (n.cfg.Witness != "" && !w.witness.granted[next.Plan.ID]) {
		w.fail("%s pledged to %s, which never had its witness", id, next.Plan.ID)
	}
	r := w.record(*next.Plan)
	if next.ClusterID == "" {
		r.yes[id] = true
	} else {
		r.revived = r.revived || r.no[id] && len(r.forced) > 0 && last.Plan == nil
		r.yes[id] = r.yes[id] || len(r.plan.Members) == 1
		r.joined[id] = true
	}
	w.check(r)
}

func (w *world) record(p Plan) *record {
	if w.plans[p.ID] == nil {
		set := func() map[ServerID]bool { return map[ServerID]bool{} }
		w.plans[p.ID] = &record{plan: p, yes: set(), no: set(), joined: set(), founder: set(), forced: set()}
	}
	return w.plans[p.ID]
}

// check holds a plan to the protocol's promises. Only a commit made by members
// that were then forced to leave may be overruled.
func (w *world) check(r *record) {
	if len(r.joined) == 0 {
		return
	}
	stands := slices.ContainsFunc(r.plan.Members, func(m Member) bool { return r.joined[m.ID] && !r.forced[m.ID] })
	for _, m := range r.plan.Members {
		switch {
		case !r.yes[m.ID]:
			w.fail("%s is committed, and %s never said yes", r.plan.ID, m.ID)
		case r.no[m.ID] && !r.forced[m.ID] && stands && !r.revived:
			w.fail("%s is committed, and %s gave it up or said no", r.plan.ID, m.ID)
		}
		if other := w.node(m.ID).disk.ClusterID; other != "" && other != r.plan.ID && len(r.forced) == 0 {
			w.fail("%s and %s are both committed, and share %s", r.plan.ID, other, m.ID)
		}
	}
	if len(r.plan.Members) < r.plan.Expect {
		w.fail("%s is committed with too few members", r.plan.ID)
	}
}

func (w *world) forceLeave(at *node, id ServerID) {
	if p := at.disk.Plan; p != nil && at.machine != nil && at.disk.ClusterID == "" && p.has(id) {
		w.record(*p).forced[id] = true
	}
	w.step(at, func(m *Machine) { m.ForceLeft(id) })
}

func (w *world) take(i int) packet {
	p := w.network[i]
	w.network = slices.Delete(w.network, i, i+1)
	return p
}

func (w *world) deliver(p packet) {
	req := p.req
	if p.answer != nil {
		if w.node(req.From).machine != nil {
			w.trace("%s <- %s %s %s %s", req.From, req.To, p.answer.Verdict, req.Plan.ID, p.answer.Reason)
		}
		w.step(w.node(req.From), func(m *Machine) { m.HandleAnswer(*p.answer) })
		return
	}
	n := w.node(req.To)
	before := n.disk
	var answer Answer
	var err error
	if !w.step(n, func(m *Machine) {
		w.trace("%s -> %s %s %s", req.From, req.To, req.Kind, req.Plan.ID)
		answer, err = m.HandlePledge(req)
	}) {
		return
	}
	if err != nil {
		w.fail("%s rejects a call: %v", req.To, err)
		return
	}
	if answer.Verdict == No {
		w.record(req.Plan).no[req.To] = true
		w.check(w.record(req.Plan))
	}
	if w.tamper != nil {
		w.tamper(n, before, &answer)
	}
	w.network = append(w.network, packet{req, &answer})
}

func (w *world) fail(format string, args ...any) {
	if w.breach == nil {
		w.breach = fmt.Errorf(format, args...)
	}
}
