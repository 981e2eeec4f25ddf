package consensus

import (
	"sync"
	"time"
)

const (
	// A leader is overdue after leastWait, or after waitMargin and gapFactor times the longest recent gap if that is more.
	// An idle leader sends something every 50 to 100 ms, so on a quiet network the two are about equal.
	leastWait  = 500 * time.Millisecond
	waitMargin = 200 * time.Millisecond
	gapFactor  = 3
	// A gap is remembered for between one and two gapMemory.
	gapMemory = 30 * time.Second
	// returnStep is added to the longest gap when a replaced leader comes back.
	returnStep = 30 * time.Millisecond
	// firstLesson is how long a server listens before it trusts what it has learnt.
	firstLesson = time.Second
)

// sign is when the leader of a term last showed life or, with no leader, when its election began.
type sign struct {
	leader string
	term   uint64
	at     time.Time
}

// pulse is what a server has learnt of its leaders' timing. It decides when to look for another, and safety never rests on it.
type pulse struct {
	// outage is the least gap that says nothing about the usual ones.
	outage time.Duration

	mu sync.Mutex
	// former is the leader before the last.
	last, former sign
	first        time.Time
	// silence is for how long this server has been running since the last sign.
	silence time.Duration
	// longest holds the longest gap since turned, and that of the period before.
	longest [2]time.Duration
	turned  time.Time
}

// hear notes a sign of life.
func (p *pulse) hear(s sign) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case s.term > p.last.term:
		if p.former = p.last; p.first.IsZero() {
			p.first = s.at
		}
	case s.term == p.last.term:
		// The length of an election is no gap.
		if p.last.leader != "" {
			p.learn(s.at.Sub(p.last.at), s.at)
		}
	default:
		// One leader's outage says little about the next. The step is for a load that stalls whoever leads,
		// and would otherwise cause elections without end.
		if gap := s.at.Sub(p.former.at); s.term == p.former.term && gap < p.outage {
			p.learn(min(gap, p.usual()+returnStep), s.at)
			p.former = sign{}
		}
		return
	}
	p.last, p.silence = s, 0
}

// vacate notes an early election. It fails if the leader returns in its midst and lengthens the voters' logs, so a
// term that stays empty is treated as a silent leader. That happens once only; after that, raft's timers decide.
func (p *pulse) vacate(term uint64, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last.leader != "" && term > p.last.term {
		p.former, p.last, p.silence = p.last, sign{term: term, at: now}, 0
	}
}

// slept counts a sleep that should have ended at due. The time after that is this server's own fault, and not the
// leader's silence. It is learnt as a gap, since what starves one server is likely to starve the others.
func (p *pulse) slept(began, due, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.learn(now.Sub(due), now)
	if p.last.at.After(began) {
		began = p.last.at
	}
	p.silence += max(0, due.Sub(began))
}

// lead notes a sleep that began while this server led. A delay in it is the leader's outage, and not learnt.
func (p *pulse) lead(began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.first.IsZero() {
		p.first = began
	}
}

// usual returns the longest recent gap.
func (p *pulse) usual() time.Duration { return max(p.longest[0], p.longest[1]) }

func (p *pulse) learn(gap time.Duration, now time.Time) {
	if age := now.Sub(p.turned); age >= 2*gapMemory {
		p.longest, p.turned = [2]time.Duration{}, now
	} else if age >= gapMemory {
		p.longest, p.turned = [2]time.Duration{0, p.longest[0]}, p.turned.Add(gapMemory)
	}
	if gap < p.outage {
		p.longest[0] = max(p.longest[0], gap)
	}
}

// reading is a pulse at one instant.
type reading struct {
	sign
	// The leader is overdue once its silence has reached wait.
	silence, wait time.Duration
}

func (r reading) overdue() bool { return r.silence >= r.wait }

func (p *pulse) read() reading {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := reading{p.last, p.silence, max(leastWait, waitMargin+gapFactor*p.usual())}
	if p.last.at.Sub(p.first) < firstLesson {
		r.wait = Never
	} else if r.leader == "" {
		// The gap that ended with the leader's return has just been learnt, and says nothing about elections.
		r.wait = leastWait
	}
	return r
}
