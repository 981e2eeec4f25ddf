package gossip

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
)

// roster mirrors serf's member list in typed form. Serf copies every member on each question,
// and the questions asked here are about a few.
type roster struct {
	mu      sync.RWMutex
	members map[string]*Member
	servers map[string]*Member
	// moved has the servers that have answered at an address which gossip has yet to accept. Lists of servers show them there.
	moved map[string]*Member
	// unheard has the servers that left the last direct question unanswered.
	unheard map[string]bool
	// byID names the live member that last claimed each node ID.
	byID  map[string]string
	alive int
}

func newRoster() *roster {
	return &roster{
		members: map[string]*Member{}, servers: map[string]*Member{}, moved: map[string]*Member{},
		unheard: map[string]bool{}, byID: map[string]string{},
	}
}

func (r *roster) put(m Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.members[m.Name]; old == nil || old.Addr != m.Addr {
		delete(r.moved, m.Name)
	}
	r.drop(m.Name)
	r.members[m.Name] = &m
	if m.Server {
		r.servers[m.Name] = &m
	}
	if m.Status == Alive {
		r.byID[m.ID] = m.Name
		r.alive++
	}
}

// move lists a server at its new address, and reports whether that is news.
func (r *roster) move(m Member) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.moved[m.Name]
	r.moved[m.Name] = &m
	return old == nil || old.Addr != m.Addr
}

func (r *roster) hasMoved(m Member) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.moved[m.Name] != nil && r.moved[m.Name].Addr == m.Addr
}

func (r *roster) anyMoved() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.moved) > 0
}

// settle undoes move, and reports whether there was anything to undo.
func (r *roster) settle(m Member) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if moved := r.moved[m.Name]; moved == nil || moved.Addr != m.Addr {
		return false
	}
	delete(r.moved, m.Name)
	return true
}

func (r *roster) remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop(name)
}

func (r *roster) drop(name string) {
	old := r.members[name]
	if old == nil {
		return
	}
	if old.Status == Alive {
		r.alive--
	}
	if r.byID[old.ID] == name {
		delete(r.byID, old.ID)
	}
	delete(r.members, name)
	delete(r.servers, name)
	delete(r.unheard, name)
}

func (r *roster) setUnheard(m Member, unheard bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.servers[m.Name]; known != nil && known.Addr == m.Addr {
		r.unheard[m.Name] = unheard
	}
}

func (r *roster) isUnheard(name string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.unheard[name]
}

// setDown records first-hand news of m, and reports whether it was news.
func (r *roster) setDown(m Member, down bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.members[m.Name]
	if moved := r.moved[m.Name]; moved != nil && moved.Addr == m.Addr {
		known = moved
	} else if moved != nil && !down && known != nil && known.Addr == m.Addr {
		// It is back where it was.
		delete(r.moved, m.Name)
		known.Down = false
		return true
	}
	if known == nil || !known.sameAgent(m) || known.Addr != m.Addr || known.Down == down {
		return false
	}
	known.Down = down
	return true
}

func (r *roster) named(name string) (Member, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if m := r.members[name]; m != nil {
		return *m, true
	}
	return Member{}, false
}

// rivals returns the live members at other addresses that claim one of m's identities.
func (r *roster) rivals(m Member) []Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	names := []string{m.Name, r.byID[m.ID]}
	for _, s := range r.servers {
		if m.Server && s.RaftID == m.RaftID {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	var out []Member
	for _, name := range slices.Compact(names) {
		if o := r.members[name]; o != nil && o.Status == Alive && o.Addr != m.Addr {
			out = append(out, *o)
		}
	}
	return out
}

func (r *roster) list(serversOnly bool) []Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	from := r.members
	if serversOnly {
		from = r.servers
	}
	out := make([]Member, 0, len(from))
	for m := range maps.Values(from) {
		if serversOnly && r.moved[m.Name] != nil {
			m = r.moved[m.Name]
		}
		out = append(out, *m)
	}
	slices.SortFunc(out, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return out
}

func (r *roster) aliveCount() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.alive
}

// sample returns up to n live members other than self, in random order.
func (r *roster) sample(n int, self string) []Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var out []Member
	// Map order starts at a random place, so a few more than asked for make a fair enough pick.
	for _, m := range r.members {
		if m.Live() && m.Name != self {
			if out = append(out, *m); len(out) >= n+16 {
				break
			}
		}
	}
	rand.Shuffle(len(out), func(i, j int) { out[i], out[j] = out[j], out[i] })
	return out[:min(n, len(out))]
}
