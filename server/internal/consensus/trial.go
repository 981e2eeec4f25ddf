package consensus

import "time"

// Trial bends a server for the simulation. Its zero value changes nothing.
type Trial struct {
	// Rate is how fast the monotonic clock runs, and Skew how far the wall clock is off.
	Rate float64
	Skew func() time.Duration
	// Awake waits while the process is suspended.
	Awake func()
	// Without switches guards off, to show that the simulation notices.
	Without Guard
}

// Guard is a set of guards.
type Guard uint32

// The guards. Those from GuardCopy on are the replica's.
const (
	// GuardSnapshot keeps a snapshot from replacing a log that goes beyond it, and a refusal from rewinding the leader.
	GuardSnapshot Guard = 1 << iota
	// GuardCommitted keeps a leader from overwriting what this server has committed.
	GuardCommitted
	// GuardFloor keeps a restarted server from helping to elect one that is behind.
	GuardFloor
	// GuardStaging hides a snapshot from readers until it is committed.
	GuardStaging
	// GuardLease confirms leadership before an answer that needs no commit.
	GuardLease
	// GuardVote holds a vote back until the leases that the voter has backed have run out.
	GuardVote
	// GuardCandidate makes a candidate forget a leader that has gone.
	GuardCandidate
	// GuardNewVoter lets a server vote for one whose promotion it has missed.
	GuardNewVoter
	// GuardTransfer ends a snapshot that has stopped moving.
	GuardTransfer
	// GuardDeadline ends the writes of a leader that commits nothing.
	GuardDeadline
	// GuardBytes compacts the log by its size.
	GuardBytes
	// GuardCopy keeps a copied raft folder out of raft until the others have been asked.
	GuardCopy
	// GuardYield makes a leader with a bad disk give way.
	GuardYield
	// GuardRotVote lets a leader that only rot keeps from committing count its own vote when it gives way.
	GuardRotVote
	// GuardEmptied doubts a log whose last file has been emptied.
	GuardEmptied
	// GuardTransit checks a snapshot again as it is sent.
	GuardTransit
	// GuardChecksum compares the replicas.
	GuardChecksum
	// GuardFork keeps a leader from adopting servers that know more than it does.
	GuardFork
	// GuardHealth makes health depend on a commit.
	GuardHealth
	// GuardMajority lets a server mend itself only from a healthy majority.
	GuardMajority
)

// Has reports whether a guard is on.
func (t Trial) Has(g Guard) bool { return t.Without&g == 0 }

// span returns how long it takes this server's clock to count d.
func (n *Node) span(d time.Duration) time.Duration {
	if rate := n.opts.Trial.Rate; rate != 0 {
		return time.Duration(float64(d) / rate)
	}
	return d
}
