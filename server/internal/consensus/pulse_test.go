package consensus

import (
	"testing"
	"time"
)

const ms = time.Millisecond

// listener plays a follower's life to a pulse.
type listener struct {
	pulse
	now time.Time
}

func (l *listener) beat(term uint64, gap, length time.Duration) {
	for end := l.now.Add(length); l.now.Before(end); {
		l.now = l.now.Add(gap)
		l.hear(sign{"leader", term, l.now})
	}
}

func (l *listener) sleep(asked, late time.Duration) {
	began := l.now
	l.now = began.Add(asked + late)
	l.slept(began, began.Add(asked), l.now)
}

func TestTheWaitIsLearntFromRecentGaps(t *testing.T) {
	for name, c := range map[string]struct {
		then          func(*listener)
		wait, silence time.Duration
	}{
		"a quiet network":               {func(*listener) {}, leastWait, 0},
		"a slow one":                    {func(l *listener) { l.beat(1, 300*ms, time.Second) }, 1100 * ms, 0},
		"one gap is remembered":         {func(l *listener) { l.beat(1, 400*ms, 1); l.beat(1, 80*ms, gapMemory-time.Second) }, 1400 * ms, 0},
		"under the next leader too":     {func(l *listener) { l.beat(1, 400*ms, 1); l.beat(2, 80*ms, 1) }, 1400 * ms, 0},
		"but not for ever":              {func(l *listener) { l.beat(1, 400*ms, 1); l.beat(1, 80*ms, 2*gapMemory) }, leastWait, 0},
		"an outage is no gap":           {func(l *listener) { l.beat(1, 5*time.Second, 1) }, leastWait, 0},
		"nor is an election":            {func(l *listener) { l.beat(2, 600*ms, 1) }, leastWait, 0},
		"nor the rest of one":           {func(l *listener) { l.vacate(2, l.now); l.beat(2, 400*ms, 1) }, leastWait, 0},
		"a leader's return adds a step": {func(l *listener) { l.beat(2, 600*ms, 1); l.beat(1, 100*ms, 300*ms) }, 530 * ms, 0},
		"until it covers stalls that recur": {func(l *listener) {
			for term := uint64(1); l.read().wait <= 800*ms && term < 10; term++ {
				l.beat(term+1, 600*ms, 1)
				l.beat(term, 200*ms, 1)
			}
		}, 890 * ms, 0},
		"silence adds up":        {func(l *listener) { l.sleep(150*ms, 0); l.sleep(20*ms, 0) }, leastWait, 170 * ms},
		"a pause is not silence": {func(l *listener) { l.sleep(150*ms, time.Minute) }, leastWait, 150 * ms},
		"starving stretches it":  {func(l *listener) { l.sleep(20*ms, 500*ms) }, 1700 * ms, 20 * ms},
		"a former leader is no sign of this one": {func(l *listener) {
			l.beat(2, time.Minute, 1)
			l.sleep(150*ms, 0)
			l.beat(1, ms, 1)
		}, leastWait, 150 * ms},
		"an empty term is waited for anew": {func(l *listener) { l.sleep(leastWait, 0); l.vacate(2, l.now) }, leastWait, 0},
		"but only the first":               {func(l *listener) { l.vacate(2, l.now); l.sleep(leastWait, 0); l.vacate(3, l.now) }, leastWait, leastWait},
		"a sleep counts from the last sign": {func(l *listener) {
			began := l.now
			l.beat(1, 100*ms, 1)
			l.slept(began, began.Add(150*ms), began.Add(150*ms))
		}, leastWait, 50 * ms},
	} {
		l := &listener{pulse: pulse{outage: 2 * time.Second}, now: time.Now()}
		if l.beat(1, 80*ms, firstLesson/2); l.read().wait != Never {
			t.Fatal("a server that has only begun to listen trusts what it has learnt")
		}
		l.beat(1, 80*ms, firstLesson)
		c.then(l)
		if r := l.read(); r.wait != c.wait || r.silence != c.silence {
			t.Errorf("%s: the wait is %v and the silence %v, want %v and %v", name, r.wait, r.silence, c.wait, c.silence)
		}
	}
}

func TestAFirstLeaderHasListenedWhileItLed(t *testing.T) {
	l := &listener{pulse: pulse{outage: 2 * time.Second}, now: time.Now()}
	l.lead(l.now)
	if l.beat(2, firstLesson, 1); l.read().wait != leastWait {
		t.Errorf("the wait is %v", l.read().wait)
	}
}
