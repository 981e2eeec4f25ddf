package auditlog

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
)

const (
	// maxQueued is the memory for events that wait for the disk.
	maxQueued  = 16 << 20
	retryEvery = time.Second
	// lossShownFor keeps a loss in sight after the disk has come back.
	lossShownFor = 10 * time.Minute
)

var errStalled = errors.New("a write has taken over " + disk.StallTime.String())

// gap stands where events are missing.
type gap struct {
	Version string    `json:"version"`
	Type    string    `json:"type"`
	Lost    int       `json:"lost"`
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
}

// queue stands between requests and the disk, so that no request waits for it.
type queue struct {
	path string
	dial func() (destination, error)
	log  hclog.Logger
	wake notify.Bell
	stop context.CancelFunc
	done chan struct{}
	// to is run's alone, and nil until it could be opened.
	to destination

	mu sync.Mutex
	// lines begins with the one that is being written.
	lines   [][]byte
	size    int
	failure error
	// gap is the loss that has not been queued as an event yet.
	gap    gap
	lost   int
	lostAt time.Time
}

func startQueue(path string, dial func() (destination, error), log hclog.Logger) (*queue, error) {
	ctx, stop := context.WithCancel(context.Background())
	q := &queue{path: path, dial: dial, log: log, wake: notify.NewBell(), stop: stop, done: make(chan struct{})}
	opened := make(chan error, 1)
	go func() {
		defer close(q.done)
		opened <- q.attempt(nil)
		q.run(ctx)
	}()
	select {
	case err := <-opened:
		if err != nil && !disk.IsFull(err) {
			stop()
			return nil, err
		}
	case <-time.After(disk.StallTime):
	}
	return q, nil
}

func (q *queue) add(line []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// After a loss it waits for half the room, or small events would make a gap for each large one.
	room := maxQueued
	if q.gap.Lost > 0 {
		room /= 2
	}
	if q.size > 0 && q.size+len(line) > room {
		if q.lostAt = time.Now(); q.gap.Lost == 0 {
			q.gap = gap{Version: "1", Type: "Gap", From: q.lostAt.UTC()}
		}
		q.gap.Lost++
		q.lost++
		return
	}
	q.markGap()
	q.push(line)
}

func (q *queue) push(line []byte) {
	q.lines, q.size = append(q.lines, line), q.size+len(line)
	q.wake.Ring()
}

// markGap queues the event for a loss, if there was one. The caller holds mu.
func (q *queue) markGap() {
	if q.gap.Lost > 0 {
		q.gap.To = q.lostAt.UTC()
		q.push(encode(q.gap, time.Now().UTC()))
		q.gap = gap{}
	}
}

// next drops the first line if it has been written, and returns the one that is then first, or nil.
func (q *queue) next(written bool) []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	if written {
		q.size -= len(q.lines[0])
		q.lines[0] = nil
		q.lines = q.lines[1:]
	}
	if len(q.lines) == 0 {
		q.markGap()
	}
	if len(q.lines) == 0 {
		return nil
	}
	return q.lines[0]
}

func (q *queue) run(ctx context.Context) {
	for stopping := false; ; {
		var err error
		for line := q.next(false); line != nil; line = q.next(true) {
			if err = q.attempt(line); err != nil {
				break
			}
		}
		if stopping {
			break
		}
		if err != nil {
			stopping = !notify.Sleep(ctx, retryEvery, nil)
		} else {
			stopping = !notify.Sleep(ctx, time.Hour, q.wake)
		}
	}
	if q.to != nil {
		_ = q.to.Close()
	}
}

// attempt opens the destination if need be, writes the line if there is one, and notes how that went.
func (q *queue) attempt(line []byte) (err error) {
	reported := make(chan struct{})
	overdue := time.AfterFunc(disk.StallTime, func() {
		defer close(reported)
		q.note(errStalled)
	})
	defer func() {
		if !overdue.Stop() {
			<-reported
		}
		q.note(err)
	}()
	if q.to == nil {
		to, err := q.dial()
		if err != nil {
			return err
		}
		q.to = to
	}
	if line == nil {
		return nil
	}
	return q.to.WriteLine(line)
}

func (q *queue) note(failure error) {
	q.mu.Lock()
	before, lost := q.failure, q.lost
	q.failure = failure
	q.mu.Unlock()
	if failure != nil && before == nil {
		q.log.Error("cannot write the audit log; requests go on, and their events wait in memory while there is room", "path", q.path, "error", failure)
	} else if failure == nil && before != nil {
		q.log.Warn("the audit log is being written again", "path", q.path, "events_lost_since_start", lost)
	}
}

func (q *queue) lostInAll() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lost
}

func (q *queue) trouble() *fault.Fault {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.failure != nil:
		return fault.New(fault.AuditFailing, "the audit log %s cannot be written (%v): %d events wait, and %d have been lost", q.path, q.failure, len(q.lines), q.lost).
			Fix("free space on that volume, or repair it; the log goes on by itself")
	case q.lost > 0 && time.Since(q.lostAt) < lossShownFor:
		return fault.New(fault.AuditFailing, "the audit log %s has lost %d events, the last at %s", q.path, q.lost, q.lostAt.UTC().Format(time.RFC3339)).
			Fix("its Gap events say where; if the disk is merely slow, set audit.include_reads = false")
	}
	return nil
}

func (q *queue) close() {
	q.stop()
	notify.Sleep(context.Background(), disk.StallTime, q.done)
	q.mu.Lock()
	left := len(q.lines) + q.gap.Lost
	q.mu.Unlock()
	if left > 0 {
		q.log.Error("the agent stops with events that the audit log has not taken", "path", q.path, "events", left)
	}
}
