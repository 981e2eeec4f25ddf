package gossip

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/fault"
)

const (
	// noticeLife outlasts the pause between a refused agent's tries.
	noticeLife = 20 * time.Second
	maxNotices = 16
)

type notice struct {
	fault.Fault
	// grave notices are this agent's problem too, not only the other's.
	grave bool
	seen  time.Time
}

// notices remembers, briefly, what other agents got wrong when they called this one.
type notices struct {
	log hclog.Logger

	mu    sync.Mutex
	byKey map[string]notice
}

func (n *notices) add(key string, f *fault.Fault, grave bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	old, known := n.byKey[key]
	if !known && len(n.byKey) >= maxNotices && (!grave || len(n.byKey) >= 2*maxNotices) {
		return
	}
	if old.Code != f.Code {
		n.log.Warn("another agent has a problem", "reason", f.Code, "detail", f.Detail, "hint", f.Hint)
	}
	n.byKey[key] = notice{*f, grave, time.Now()}
}

func (n *notices) forget(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byKey, key)
}

func (n *notices) expire() {
	maps.DeleteFunc(n.byKey, func(_ string, v notice) bool { return time.Since(v.seen) > noticeLife })
}

func (n *notices) list(grave bool) []fault.Fault {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expire()
	var out []fault.Fault
	for _, key := range slices.Sorted(maps.Keys(n.byKey)) {
		if v := n.byKey[key]; v.grave == grave {
			out = append(out, v.Fault)
		}
	}
	return out
}
