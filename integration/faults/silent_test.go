//go:build outside && linux

package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// earlyElections counts those that followers called before raft's own timeout.
func (l *lab) earlyElections() (count int) {
	for _, s := range l.servers {
		count += strings.Count(s.Log(), "a majority finds the leader silent")
	}
	return count
}

func TestASilentLeaderIsReplacedEarlyUnlessTheTimeoutWasChosen(t *testing.T) {
	if !alone(t) {
		return
	}
	type variant struct {
		hcl     string
		silence func(*lab, *member) (end func())
	}
	pause := func(_ *lab, m *member) func() { return m.pause() }
	cutOff := func(l *lab, m *member) func() {
		l.isolate(m)
		return m.unfilter
	}
	variants(t, map[string]variant{
		"paused": {"", pause}, "cut off": {"", cutOff}, "a chosen timeout": {"performance { raft_multiplier = 2 }", pause},
	}, func(t *testing.T, cluster int, v variant) {
		l := newLab(t, cluster, 3, v.hcl)
		// Followers listen for a second before they trust what they have learnt.
		listen := func() { time.Sleep(1500 * time.Millisecond) }
		// A busy machine may rightly stretch the wait beyond raft's own, so there are several rounds.
		for round := 0; round == 0 || (v.hcl == "" && l.earlyElections() == 0 && round < 10); round++ {
			listen()
			leader, followers := l.roles()
			end := v.silence(l, leader)
			t.Logf("the next write took %v", l.timeToWrite(followers[0], fmt.Sprint("round", round)))
			// A leader that is back within raft's timeout counts as slow, which stretches the next wait.
			listen()
			end()
			l.wantSound()
		}
		if n := l.earlyElections(); (n == 0) != (v.hcl != "") {
			t.Errorf("%d elections came before raft's own timeout", n)
		}

		leader, followers := l.roles()
		term := leader.Info()["raft"]["term"]
		end := v.silence(l, followers[0])
		listen()
		l.put(leader, "without", "a follower")
		end()
		l.wantSound()
		if after := leader.Info()["raft"]["term"]; after != term {
			t.Errorf("a silent follower took the term from %s to %s", term, after)
		}
	})
}
