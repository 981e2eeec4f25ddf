package client

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/transport"
)

func TestWhichCallsAreTakenBackFromAServer(t *testing.T) {
	stale, watcher, write, leaderWatcher := need{}, need{blocking: true}, need{leader: true}, need{leader: true, blocking: true}
	led := map[string]string{"a": "a", "b": "a", "c": "a"}
	for name, tc := range map[string]struct {
		view   map[string]string
		hushed []string
		want   map[need]bool
	}{
		"it is only slow":           {led, nil, nil},
		"it has just gone silent":   {led, []string{"a"}, map[need]bool{stale: true}},
		"all are silent":            {led, []string{"a", "b", "c"}, nil},
		"an election is on":         {map[string]string{"a": "a", "b": "", "c": ""}, []string{"a"}, map[need]bool{stale: true}},
		"it follows the new leader": {map[string]string{"a": "b", "b": "b"}, nil, nil},
		"it is cut off from it":     {map[string]string{"a": "", "b": "b"}, nil, map[need]bool{write: true, leaderWatcher: true}},
		"it is silent and replaced": {map[string]string{"a": "b", "b": "b"}, []string{"a"}, map[need]bool{stale: true, write: true, leaderWatcher: true}},
		"it has missed a ping": {
			map[string]string{"a": noAnswer, "b": "a"}, []string{"a"}, map[need]bool{stale: true, watcher: true, write: true, leaderWatcher: true},
		},
	} {
		for _, n := range []need{stale, watcher, write, leaderWatcher} {
			synctest.Test(t, func(t *testing.T) {
				fs := newFlights(tell(newChooser(), tc.view, tc.hushed...), func() {})
				go fs.run(t.Context())
				time.AfterFunc(time.Millisecond, fs.review)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				began := time.Now()
				_, recalled, _ := fs.fly(ctx, reach.TargetOf(server("a")), n, func(ctx context.Context) (*rpc.Response, error) {
					<-ctx.Done()
					return nil, context.Cause(ctx)
				})
				if took := time.Since(began); recalled != tc.want[n] || (recalled && took > 200*time.Millisecond) {
					t.Errorf("%s, %+v: recalled %t after %v", name, n, recalled, took)
				}
			})
		}
	}
}

func TestOfTwoThatSayTheyLeadTheLaterTermIsBelieved(t *testing.T) {
	for want, terms := range map[string][2]uint64{"a": {3, 2}, "b": {2, 3}} {
		c, servers := newChooser(), []gossip.Member{server("a"), server("b")}
		var reports []reach.Report
		for i, s := range servers {
			reports = append(reports, reach.Report{Server: s, Answered: true, Pong: calls.Pong{Leader: s.RaftID, LastTerm: terms[i]}})
		}
		if c.update(servers, reports, func(transport.Target) bool { return false }); pick(c, true) != want {
			t.Errorf("terms %v: writes go to %s", terms, pick(c, true))
		}
	}
}

func TestATransferStaysWithItsServerThroughAPause(t *testing.T) {
	view := map[string]string{"a": "a", "b": "a"}
	c := tell(newChooser(), view)
	usual := pick(c, false)
	tell(c, view, usual)
	if kept, _ := c.choose(need{patient: true}); kept.RaftID != usual || pick(c, false) == usual {
		t.Errorf("%s pauses; a transfer goes to %s, and a read to %s", usual, kept.RaftID, pick(c, false))
	}
}
