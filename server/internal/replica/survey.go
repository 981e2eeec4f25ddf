package replica

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
)

const (
	surveyEvery = time.Second
	// A server that waits for the others' word asks more often.
	eagerSurvey = 200 * time.Millisecond
	surveyWait  = 750 * time.Millisecond
	// comparisonLife is how long a comparison of checksums stands if no other can be made.
	comparisonLife = 10 * time.Second
)

var statusCall = rpc.NewDirect[Question, Status]("Replica.Status", capability.V2)

// Question asks another server for its Status.
type Question struct {
	// Committed is an entry that the asker takes for committed.
	Committed raftstore.Position
	// Strict makes a leader prove itself with fresh heartbeats.
	Strict bool
}

// Status is a server's account of its data, to the other servers.
type Status struct {
	ID         string
	Capability capability.Level
	// Absent says that it takes no part in raft. Sound says that nothing is wrong with its disk or its data.
	Absent, Sound bool
	// Troubles are what is wrong with it.
	Troubles []fault.Fault

	Term           uint64
	End, Committed raftstore.Position
	// Voters are those of its latest configuration, which the entry at Configured made.
	Voters     []string
	Configured uint64
	Leader     string
	// Leading says that a majority has just confirmed it as leader, and Disowns that its log lacks the asker's entry.
	Leading, Disowns bool
	// Stuck says that it leads, and commits nothing.
	Stuck bool
	// Mended says that it has replaced its data, and Replaces is the raft ID that it had, if that could be read.
	Mended   bool
	Replaces string
	// Held is an entry that the asker once acknowledged to it, and so must have.
	Held uint64

	Checksum consensus.Checksum
	// Agrees and Differs list the servers whose state was the same as its own, and was not.
	Agrees, Differs []string
	// Source is the server that its state is a copy of, until every voter has agreed with it.
	Source string

	// askerUnfit says that this server already knew of its own trouble when it asked.
	askerUnfit bool
}

type comparison struct {
	same bool
	// base is the snapshot that this server's state had been loaded from.
	base, index uint64
	at          time.Time
}

// survey holds the answers of the last round.
type survey struct {
	round notify.Signal
	hurry notify.Bell

	mu       sync.Mutex
	byID     map[string]Status
	compared map[string]comparison
	// node is who asked.
	node *consensus.Node
}

// statuses must not be changed.
func (s *survey) statuses() map[string]Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID
}

// answersTo returns the statuses only if they were asked for during this node's life.
func (s *survey) answersTo(n *consensus.Node) map[string]Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.node != n {
		return nil
	}
	return s.byID
}

func (s *survey) comparisons(n *consensus.Node) (agrees, differs []string) {
	base := n.Checksum().Base
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.compared)) {
		switch c := s.compared[id]; {
		case s.node != n || c.base != base:
		case c.same:
			agrees = append(agrees, id)
		default:
			differs = append(differs, id)
		}
	}
	return agrees, differs
}

// comparedAt lists the servers, but one, that have been compared at that index or later.
func (s *survey) comparedAt(index uint64, except string) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, c := range s.compared {
		if id != except && c.index >= index {
			ids = append(ids, id)
		}
	}
	return ids
}

func (r *Replica) runSurveys() {
	for pause := eagerSurvey; notify.Sleep(r.ctx, pause, r.survey.hurry); {
		l := r.life.Load()
		waiting := l == nil || l.held.Load() != nil
		if pause = surveyEvery; waiting {
			pause = eagerSurvey
		}
		if waiting || l.node.Raft() != nil {
			r.surveyOnce(r.node(), waiting)
		}
	}
}

func (r *Replica) surveyOnce(n *consensus.Node, strict bool) {
	q := Question{Strict: strict}
	var base uint64
	if n != nil {
		q.Committed, base = n.Committed(), n.Checksum().Base
	}
	var ids []string
	for _, m := range r.peers.All() {
		if m.Status == gossip.Alive && m.Cluster != "" && m.Cluster == r.peers.Cluster() {
			ids = append(ids, m.RaftID)
		}
	}
	unfit := n == nil || n.Unfit()
	s, answers := &r.survey, r.askAll(r.ctx, ids, q)
	for id, st := range answers {
		st.askerUnfit = unfit
		answers[id] = st
	}
	s.mu.Lock()
	defer s.round.Fire()
	defer s.mu.Unlock()
	if s.compared == nil || s.node != n {
		s.compared = map[string]comparison{}
	}
	maps.DeleteFunc(s.compared, func(id string, c comparison) bool { return time.Since(c.at) > comparisonLife || answers[id].Absent })
	for id, now := range answers {
		if n == nil || !r.opts.Trial.Has(consensus.GuardChecksum) {
			break
		}
		// A server that is ahead can be compared once this one has come as far.
		for _, c := range []consensus.Checksum{now.Checksum, s.byID[id].Checksum} {
			if same, known := n.Compare(c); known && !now.Absent {
				s.compared[id] = comparison{same, base, c.Index, time.Now()}
				break
			}
		}
	}
	s.byID, s.node = answers, n
}

// askAll returns the answers of the other servers among ids.
func (r *Replica) askAll(ctx context.Context, ids []string, q Question) map[string]Status {
	return consensus.Gather(ctx, surveyWait, ids, r.ID(), func(ctx context.Context, id string) (Status, error) {
		return r.ask(ctx, id, q)
	})
}

func (r *Replica) ask(ctx context.Context, id string, q Question) (Status, error) {
	st, err := statusCall.Call(ctx, r.peers.Caller(id), q)
	if err == nil && st.ID != id {
		// The connection is from before it mended itself.
		return st, errOutage
	} else if !rpc.Is(err, rpc.Unsupported) {
		return st, err
	}
	// Release 0.1.0 says only this much.
	pong, err := calls.Ping.Call(ctx, r.peers.Caller(id), rpc.None{})
	return Status{
		Capability: capability.V1, Sound: true, Term: pong.LastTerm, End: raftstore.Position{Term: pong.LastTerm, Index: pong.LastIndex},
		Leader: pong.Leader, Leading: pong.Leader == id,
	}, err
}

func (r *Replica) registerStatus(d *dispatch.Dispatcher) {
	dispatch.Peer(d, statusCall, func(ctx context.Context, from rpc.Origin, q Question) (Status, error) {
		return r.status(ctx, from.RaftID, q), nil
	})
	const why = "any gossip member can already see the servers, and load balancers ask with no token"
	dispatch.Direct(d, calls.Ping, dispatch.Open[rpc.None](why).WithoutCertificate(), func(_ context.Context, from rpc.Origin, _ rpc.None) (calls.Pong, error) {
		pong, err := r.pongFor(from.RaftID)
		if from.Unverified {
			pong.Troubles = nil
		}
		return pong, err
	})
}

func (r *Replica) status(ctx context.Context, asker string, q Question) Status {
	st, l := Status{ID: r.ID(), Capability: capability.Current, Absent: true, Troubles: r.ownTroubles()}, r.life.Load()
	if l == nil {
		return st
	}
	n := l.node
	if n.Leading() {
		st.Stuck = n.Stuck() > 0
		ctx, cancel := context.WithTimeout(ctx, surveyWait/2)
		defer cancel()
		st.Leading = n.Confirm(ctx, q.Strict) == nil
	}
	st.Absent, st.Sound = n.Raft() == nil || n.Err() != nil, r.sound(l)
	st.Committed, st.End = n.Committed(), l.store.End()
	st.Term, st.Voters, st.Configured, st.Leader = max(n.Term(), l.term), r.Voters(), l.store.Configured(), n.Leader()
	st.Disowns = st.Leading && lacks(n, st.End, q.Committed)
	st.Held, st.Checksum, st.Source = n.Held(asker), n.Checksum(), l.store.Source()
	st.Mended, st.Replaces = l.renewal.Done, l.renewal.Replaces
	st.Agrees, st.Differs = r.survey.comparisons(n)
	return st
}

// lacks reports whether a log that ends at end cannot contain the entry.
func lacks(n *consensus.Node, end, entry raftstore.Position) bool {
	return entry.Index > end.Index || n.Contradicts(end, entry)
}

// sound reports whether the server can be relied on to vote, to store entries and to lead.
func (r *Replica) sound(l *life) bool {
	return l != nil && l.node.Raft() != nil && !l.node.Unfit() && !l.node.Vowed()
}

// leaderAmong returns the confirmed leader of the highest term. One that only needed its own vote comes last.
func leaderAmong(statuses map[string]Status) (leader string, best Status) {
	for id, st := range statuses {
		if st.Leading && (leader == "" || cmp.Or(cmp.Compare(min(len(st.Voters), 2), min(len(best.Voters), 2)), cmp.Compare(st.Term, best.Term)) > 0) {
			leader, best = id, st
		}
	}
	return leader, best
}
