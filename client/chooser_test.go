package client

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/transport"
)

const noAnswer = "no answer"

func server(id string) gossip.Member { return gossip.Member{Name: id, RaftID: id, Server: true} }

// tell gives c the servers, each with the leader that it names.
func tell(c *chooser, leaders map[string]string, hushed ...string) *chooser {
	var servers []gossip.Member
	var reports []reach.Report
	for id, leader := range leaders {
		servers = append(servers, server(id))
		reports = append(reports, reach.Report{Server: server(id), Answered: leader != noAnswer, Pong: calls.Pong{Leader: leader}})
	}
	c.update(servers, reports, func(t transport.Target) bool { return slices.Contains(hushed, t.RaftID) })
	return c
}

func pick(c *chooser, wantLeader bool) string {
	target, _ := c.choose(need{leader: wantLeader})
	return target.RaftID
}

func TestWritesGoToTheLeaderAndStaleReadsSpread(t *testing.T) {
	if _, ok := newChooser().choose(need{leader: true}); ok {
		t.Error("a server is chosen from none")
	}
	picked := map[string]int{}
	for range 600 {
		view := map[string]string{"a": "b", "b": "b", "c": "b", "d": "", "e": noAnswer}
		c := tell(newChooser(), view)
		first := pick(c, false)
		if picked[first]++; pick(c, true) != "b" || pick(tell(c, view), false) != first {
			t.Fatalf("writes go to %s, and reads to %s and then %s", pick(c, true), first, pick(c, false))
		}
	}
	if len(picked) != 3 || min(picked["a"], picked["b"], picked["c"]) < 100 {
		t.Errorf("reads go to %v", picked)
	}
}

func TestAFailedServerIsPassedOverForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		view := map[string]string{"a": "a", "b": "a", "c": noAnswer}
		c := tell(newChooser(), view)
		// Once all that answer have failed, they take turns. The silent one would only swallow the call.
		for _, want := range []string{"a", "b", "a", "b", "a"} {
			if got := pick(tell(c, view), true); got != want {
				t.Fatalf("the call goes to %s, want %s", got, want)
			}
			c.noteFailure(reach.TargetOf(server(want)))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(avoidFor)
		if got := pick(tell(c, view), true); got != "a" {
			t.Errorf("later the call goes to %s", got)
		}
	})
}

func TestTheLeaderHintGivesWayToBetterNews(t *testing.T) {
	for name, c := range map[string]struct {
		view map[string]string
		want string
	}{
		"a reply is newer than the pings": {map[string]string{"a": "b", "b": "b"}, "a"},
		"the leader is deposed":           {map[string]string{"a": "", "b": "c"}, "b"},
		"the leader is silent":            {map[string]string{"a": noAnswer, "b": ""}, "b"},
		"the leader is gone":              {map[string]string{"b": noAnswer}, "b"},
	} {
		chooser := tell(newChooser(), c.view)
		if chooser.noteLeader("a"); pick(chooser, true) != c.want {
			t.Errorf("%s: the call goes to %s", name, pick(chooser, true))
		}
	}
}
