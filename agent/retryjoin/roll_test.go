package retryjoin

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/muster/internal/standing"
)

func TestRollNamesServersAndLeaders(t *testing.T) {
	var r roll
	for _, step := range []struct {
		phase                 standing.Phase
		servers, leader, want string
	}{
		{standing.Searching, "a", "", ""},
		{standing.AwaitingQuorum, "a b", "", ""},
		{standing.Joined, "a b c", "b", "b leads"},
		{standing.Joined, "c b a", "b", ""},
		{standing.Joined, "a c", "", "b lost"},
		{standing.Joined, "a c", "c", "c leads"},
		{standing.Searching, "a", "", "c lost"},
		{standing.Joined, "a b", "a", "b arrived, a leads"},
	} {
		before := len(r.events)
		r.call(time.Time{}, standing.Standing{Phase: step.phase, Servers: strings.Fields(step.servers), Leader: step.leader})
		var got []string
		for _, e := range r.events[before:] {
			got = append(got, fmt.Sprint(e.Server, " ", e.Change))
		}
		if strings.Join(got, ", ") != step.want {
			t.Errorf("%+v: got %q", step, got)
		}
	}
	for i := range maxEvents {
		r.call(time.Time{}, standing.Standing{Servers: []string{fmt.Sprint(i)}})
	}
	if last := r.events[len(r.events)-1]; len(r.events) != maxEvents || last.Server != fmt.Sprint(maxEvents-1) {
		t.Errorf("%d events, ending with %+v", len(r.events), last)
	}
}
