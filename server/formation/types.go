package formation

import (
	"errors"
	"fmt"
	"slices"
)

// MaxMembers is the most servers that a plan may name.
const MaxMembers = 256

// maxIDLength keeps what a peer can make this server store small.
const maxIDLength = 256

// ServerID is a server's raft ID. It is made with its raft data, so a wiped
// server is a new server.
type ServerID string

// Server is a live server, as gossip describes it.
type Server struct {
	ID   ServerID
	Name string
	// Expect is its bootstrap_expect. A server with 0 never proposes, but it
	// pledges and is counted like any other.
	Expect int
	// ClusterID is the cluster that it belongs to, never one that it only waits for.
	ClusterID string
	// Pinned is set if its config names a cluster_id. Such a server takes no
	// part in forming a cluster, and is not waited for.
	Pinned bool
}

// View is what a server knows of its datacenter.
type View struct {
	// Servers are the live servers. It may include or omit this one.
	Servers []Server
	// Discovered is set once every source has finished one look-up and every
	// address has been tried.
	Discovered bool
	// Barred is set while the witness would refuse a claim. It stops this server
	// from proposing, and not from pledging to a plan that has the claim.
	Barred bool
}

// Member is a server named in a plan.
type Member struct {
	ID    ServerID `json:"id"`
	Name  string   `json:"name"`
	Round uint64   `json:"round"`
}

// Plan proposes a cluster. Once it is committed, its ID is the cluster ID.
type Plan struct {
	ID       string   `json:"id"`
	Proposer ServerID `json:"proposer"`
	Expect   int      `json:"expect"`
	Members  []Member `json:"members"` // sorted by ID
	// Witness is every member's Config.Witness. Release 0.1.0 is sent no plan that has one.
	Witness string `json:"witness,omitempty" since:"2" codec:",omitempty"`
}

func (p Plan) member(id ServerID) (Member, bool) {
	i := slices.IndexFunc(p.Members, func(m Member) bool { return m.ID == id })
	if i < 0 {
		return Member{}, false
	}
	return p.Members[i], true
}

func (p Plan) has(id ServerID) bool {
	_, ok := p.member(id)
	return ok
}

func (p Plan) validate() error {
	if p.ID == "" || len(p.ID) > maxIDLength {
		return errors.New("the plan has no usable ID")
	}
	if len(p.Witness) > maxWitnessLength {
		return errors.New("the name of the plan's witness is too long")
	}
	if len(p.Members) > MaxMembers {
		return fmt.Errorf("the plan names %d servers, and the limit is %d", len(p.Members), MaxMembers)
	}
	var last ServerID
	for _, m := range p.Members {
		if m.ID <= last || len(m.ID) > maxIDLength {
			return errors.New("the plan's member IDs are not valid, sorted and distinct")
		}
		last = m.ID
	}
	if !p.has(p.Proposer) {
		return errors.New("the plan leaves out its proposer")
	}
	return nil
}

// State is all that a server keeps on disk. Its size depends only on the
// members of one plan.
type State struct {
	// Round is the only round whose plans this server may still pledge to.
	Round uint64 `json:"round"`
	// Plan is the open pledge or, with ClusterID, the plan that founded the
	// cluster. An adopted server has none.
	Plan *Plan `json:"plan,omitempty"`
	// Gone lists the members of the open pledge that were forced to leave.
	Gone      []ServerID `json:"gone,omitempty"`
	ClusterID string     `json:"cluster_id,omitempty"`
	// Witness stands in for the founding plan's once that is forgotten.
	Witness string `json:"witness,omitempty"`
}

// WithoutPlan is the state of a server that has been made its cluster's only voter.
func (s State) WithoutPlan() State {
	if s.Plan != nil {
		s.Witness = s.Plan.Witness
	}
	return State{ClusterID: s.ClusterID, Witness: s.Witness}
}

// Validate reports a State that no Machine could have written.
func (s State) Validate() error {
	switch {
	case s.Plan == nil:
		return nil
	case s.ClusterID != "" && s.ClusterID != s.Plan.ID:
		return errors.New("the cluster ID differs from the ID of the founding plan")
	}
	return s.Plan.validate()
}

// Kind says what a Request is for.
type Kind string

// The kinds of Request.
const (
	KindProbe     Kind = "probe"     // would you pledge? Binds nobody.
	KindPledge    Kind = "pledge"    // pledge, or repeat your answer
	KindAbandon   Kind = "abandon"   // promise not to commit on the word of Request.Gone
	KindCommitted Kind = "committed" // every member has said yes
	KindDead      Kind = "dead"      // a member has said no
)

// Request is the argument of the Pledge RPC. The RPC must be served whether or
// not either side has a cluster ID.
type Request struct {
	Kind     Kind
	From, To ServerID
	Plan     Plan
	Gone     []ServerID
}

func (r Request) validate() error {
	if !r.Plan.has(r.From) || !r.Plan.has(r.To) || r.From == r.To {
		return errors.New("the call is not between two members of the plan")
	}
	if err := r.Plan.validate(); err != nil {
		return err
	}
	if r.Kind == KindAbandon && len(r.Gone) == 0 || len(r.Gone) > len(r.Plan.Members) {
		return errors.New("the list of departed members does not fit the plan")
	}
	for _, id := range r.Gone {
		if !r.Plan.has(id) || id == r.To || id == r.From {
			return errors.New("the list of departed members does not fit the plan")
		}
	}
	return nil
}

// Verdict is the gist of an Answer.
type Verdict string

// The verdicts. Only Yes, No, Abandoning and Committed bind their sender.
const (
	Ready      Verdict = "ready"      // to a probe: see Answer.Round
	NotReady   Verdict = "not_ready"  // to a probe: see Answer.Reason
	Yes        Verdict = "yes"        // pledged
	No         Verdict = "no"         // final for this plan
	Abandoning Verdict = "abandoning" // pledged, but will not commit on the word of Answer.Gone
	Committed  Verdict = "committed"  // belongs to this plan's cluster
)

// Answer is the result of the Pledge RPC.
type Answer struct {
	From    ServerID
	PlanID  string
	Verdict Verdict
	Round   uint64
	Gone    []ServerID
	Reason  string // for people; completes "this server …"
}

// Errors of Pledge and Adopt calls.
var (
	ErrWrongServer  = errors.New("the call is meant for another server")
	ErrOtherCluster = errors.New("this server belongs to another cluster")
	ErrOpenPledge   = errors.New("this server has pledged to found a cluster, and does not know the outcome yet")
)
