package rpc

import (
	"context"
	"time"
)

const (
	firstRetry = 5 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

// Hold runs attempt, and repeats it for up to limit while it fails in a way that is safe to retry.
// The channel from changed cuts a pause short. A blocking read keeps its original deadline.
func Hold(ctx context.Context, req *Request, limit time.Duration, changed func() <-chan struct{}, attempt func(*Request) (*Response, error)) (resp *Response, err error) {
	lost := false
	defer func() {
		if lost {
			err = inDoubt(err)
		}
	}()
	start, wait := time.Now(), req.MaxWait
	var giveUp time.Time
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		change, began := changed(), time.Now()
		resp, err = attempt(req)
		if !Retryable(req, err) {
			return resp, err
		}
		if req.Write && !lost && Is(err, Interrupted) {
			again := *req
			again.Resent = true
			req, lost = &again, true
		}
		now := time.Now()
		// A read that blocked for long has met a new outage, not the same one.
		if giveUp.IsZero() || (req.MinIndex > 0 && now.Sub(began) > 2*limit) {
			giveUp = now.Add(limit)
		}
		// NoLeader after a long attempt means that a server has already held the call.
		if now.After(giveUp) || (req.MinIndex == 0 && now.Sub(start) > limit && (Is(err, NoLeader) || lost)) {
			return nil, err
		}
		timer := time.NewTimer(pause)
		select {
		case <-change:
		case <-timer.C:
		case <-ctx.Done():
			timer.Stop()
			return nil, err
		}
		timer.Stop()
		if wait > 0 {
			again := *req
			again.MaxWait = max(wait-time.Since(start), time.Millisecond)
			req = &again
		}
	}
}
