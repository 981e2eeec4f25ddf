package transport

import (
	"sync/atomic"
	"time"
)

const (
	beat = 50 * time.Millisecond
	// A server is silent once a call has waited for firstPatience beats without a byte. Its reader answers the ping
	// that is sent after the first beat, whatever the calls wait for, so one that is only busy is not silent.
	firstPatience = 4
	// Each false alarm doubles the patience, so that a slow network or a starved machine soon raises none.
	lastPatience = 32
	// forgiveAfter is how long after the last false alarm the patience is short again.
	forgiveAfter = time.Minute
)

// pulse notices a silence long before the watchdog gives the connection up. It runs only while a call should return.
type pulse struct {
	heard, silent atomic.Bool
	// changed, if set, is told when silent has changed.
	changed func()

	// The rest is guarded by conn.mu.
	timer           *time.Timer
	running         bool
	quiet, patience int
	alarm, mistake  time.Time
}

// startPulse is called with c.mu held.
func (c *conn) startPulse() {
	p := &c.pulse
	if p.running || p.silent.Load() {
		return
	}
	p.running, p.quiet = true, 0
	if p.heard.Store(false); p.timer == nil {
		p.timer = time.AfterFunc(beat, c.feel)
	} else {
		p.timer.Reset(beat)
	}
}

func (c *conn) feel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.pulse
	if p.quiet++; p.heard.Swap(false) {
		p.quiet = 0
	}
	if time.Since(p.mistake) > forgiveAfter {
		p.patience = firstPatience
	}
	switch {
	case c.prompt == 0 || c.calls == nil:
		p.running = false
		return
	case p.quiet >= p.patience:
		p.running, p.alarm = false, time.Now()
		p.set(true)
		// The first answer may have come just too soon to end this silence.
		c.out.signal(kindPing, 0)
		return
	case p.quiet == 1:
		c.out.signal(kindPing, 0)
	}
	p.timer.Reset(beat)
}

// hear notes a sign of life.
func (c *conn) hear() {
	p := &c.pulse
	if p.heard.Store(true); !p.silent.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(p.alarm) < lastPatience*beat {
		p.patience, p.mistake = min(2*p.patience, lastPatience), time.Now()
	}
	p.set(false)
	c.startPulse()
}

func (p *pulse) set(silent bool) {
	if p.silent.Store(silent); p.changed != nil {
		p.changed()
	}
}

// Silent reports whether the server has kept a call or a connection waiting for a moment, with no sign of life.
func (p *Pool) Silent(t Target) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.links[t]
	if l == nil {
		return false
	}
	select {
	case <-l.ready:
		return l.conn != nil && l.conn.pulse.silent.Load()
	default:
		return l.overdue.Load()
	}
}

// Changed is closed when Silent may have changed for some server.
func (p *Pool) Changed() <-chan struct{} { return p.changed.C() }
