package retryjoin

import (
	"math/rand/v2"
	"time"
)

// Look-ups cost API calls and dials are cheap, so each has its own clock.
const (
	firstLookupPause = 250 * time.Millisecond
	firstDialPause   = 100 * time.Millisecond
	lastDialPause    = 2 * time.Second

	// A joined server keeps looking and dialling, slowly, which is how a second cluster gets noticed.
	joinedLookupPause = 3 * time.Minute
	joinedDialPause   = 5 * time.Second

	// minThrottledPause is the least that a throttled source waits, and maxRetryAfter the most that it can be told to.
	minThrottledPause = 2 * time.Second
	maxRetryAfter     = 10 * time.Minute

	// spreadPerMember staggers the look-ups of a pool that loses its servers all at once.
	spreadPerMember = 3 * time.Millisecond
	// restPerAddress is several times what a step spends on one address.
	restPerAddress = 10 * time.Microsecond
)

// backoff doubles from first up to a limit that is given at each step, since a reload can change it.
type backoff struct{ first, current time.Duration }

func (b *backoff) reset() { b.current = 0 }

func (b *backoff) next(limit time.Duration) time.Duration {
	b.current = min(max(2*b.current, b.first), limit)
	return jitter(b.current, limit)
}

// throttled takes two steps at once, from a higher floor.
func (b *backoff) throttled(limit, retryAfter time.Duration) time.Duration {
	b.current = max(2*b.current, minThrottledPause/2)
	return max(b.next(limit), min(retryAfter, maxRetryAfter))
}

// jitter spreads d by 20 % either way, without passing limit.
func jitter(d, limit time.Duration) time.Duration {
	low, high := d-d/5, min(d+d/5, limit)
	return low + rand.N(max(high-low, 0)+1)
}
