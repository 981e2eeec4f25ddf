package retryjoin

import (
	"slices"
	"time"

	"example.com/muster/internal/standing"
)

// ServerEvent is something that happened to one of the cluster's servers, as this agent saw it.
type ServerEvent struct {
	Time   time.Time
	Server string
	Change ServerChange
}

// ServerChange says what happened to a server.
type ServerChange string

// The changes.
const (
	// ServerLost covers one that left, too.
	ServerLost    ServerChange = "lost"
	ServerArrived ServerChange = "arrived"
	ServerLeads   ServerChange = "leads"
)

// roll keeps the comings and goings of servers. It starts when the agent first joins: until then, the story counts them.
type roll struct {
	started bool
	servers []string
	leader  string
	events  []ServerEvent
}

func (r *roll) call(now time.Time, st standing.Standing) {
	note := func(server string, change ServerChange) {
		r.events = append(r.events[max(0, len(r.events)+1-maxEvents):], ServerEvent{now, server, change})
	}
	if r.started {
		for _, name := range r.servers {
			if !slices.Contains(st.Servers, name) {
				note(name, ServerLost)
			}
		}
		for _, name := range st.Servers {
			if !slices.Contains(r.servers, name) {
				note(name, ServerArrived)
			}
		}
	}
	if r.started = r.started || st.Phase == standing.Joined; r.started && st.Leader != "" && st.Leader != r.leader {
		r.leader = st.Leader
		note(st.Leader, ServerLeads)
	}
	r.servers = st.Servers
}

// ServerEvents returns the latest losses and arrivals of servers, and changes of leader, oldest first.
func (l *Loop) ServerEvents() []ServerEvent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.roll.events)
}
