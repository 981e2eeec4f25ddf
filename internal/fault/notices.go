package fault

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// noticeLife outlasts the pause between a refused agent's tries.
	noticeLife = 15 * time.Second
	maxNotices = 16
)

type notice struct {
	Fault
	seen time.Time
}

// Notices remembers, briefly, what went wrong when other agents called this one, and logs each once.
type Notices struct {
	log hclog.Logger

	mu    sync.Mutex
	byKey map[string]notice
}

// NewNotices returns an empty set.
func NewNotices(log hclog.Logger) *Notices { return &Notices{log: log, byKey: map[string]notice{}} }

// Add records or renews the notice about one caller.
func (n *Notices) Add(key string, f *Fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	old, known := n.byKey[key]
	if !known && len(n.byKey) >= maxNotices {
		return
	}
	if old.Code != f.Code {
		n.log.Warn("another agent has a problem", "reason", f.Code, "detail", f.Detail, "hint", f.Hint)
	}
	n.byKey[key] = notice{*f, time.Now()}
}

// Forget drops a notice that no longer holds.
func (n *Notices) Forget(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byKey, key)
}

// List returns the notices in a steady order.
func (n *Notices) List() []Fault {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	var out []Fault
	for _, key := range slices.Sorted(maps.Keys(n.byKey)) {
		out = append(out, n.byKey[key].Fault)
	}
	return out
}

func (n *Notices) expire() {
	maps.DeleteFunc(n.byKey, func(_ string, v notice) bool { return time.Since(v.seen) > noticeLife })
}
