package httpapi

import (
	"container/list"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
)

// A path is backed up when maxBacklog of its reads wait for a result, and the oldest has done so for backlogAge.
const (
	maxBacklog = 256
	backlogAge = 250 * time.Millisecond
)

var errBackedUp = rpc.Errorf(rpc.RateLimited, "too many reads of this path are waiting for the servers; try again later, or send fewer at once")

// backlog refuses reads that a server would only refuse later, while each held a connection here.
type backlog struct {
	mu sync.Mutex
	// waiting has when each read of a path began, oldest first.
	waiting map[string]*list.List
}

// join counts a read until leave is called.
func (b *backlog) join(path string) (leave func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	reads := b.waiting[path]
	switch {
	case reads == nil:
		reads = list.New()
		b.waiting[path] = reads
	case reads.Len() >= maxBacklog && time.Since(reads.Front().Value.(time.Time)) >= backlogAge:
		return nil, errBackedUp
	}
	place := reads.PushBack(time.Now())
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if reads.Remove(place); reads.Len() == 0 {
			delete(b.waiting, path)
		}
	}, nil
}
