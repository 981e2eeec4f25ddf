package transport

import (
	"context"
	"encoding/binary"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
)

const (
	// highWater is how much may be queued before senders wait.
	highWater = 1 << 20
	// keptBuffer is the largest buffer that is reused, so one burst does not stay in memory.
	keptBuffer = 256 << 10
	// stallLimit is how long a peer may accept nothing before it is dropped.
	stallLimit = 30 * time.Second
)

// writer gathers small frames from many goroutines and sends all that are waiting in one write.
// Large ones are not copied, and go one at a time between those batches.
type writer struct {
	conn net.Conn

	mu      sync.Mutex
	ready   sync.Cond
	drained sync.Cond
	queue   []byte
	large   []*largeFrame
	closed  bool
}

// payload writes the rest of a frame.
type payload func(write func([]byte) error) error

func whole(body []byte) payload {
	return func(write func([]byte) error) error { return write(body) }
}

type largeFrame struct {
	head []byte
	rest payload
	// begun gets, once, whether any of the frame may have been written.
	begun chan bool
}

func newWriter(conn net.Conn) *writer {
	w := &writer{conn: conn}
	w.ready.L, w.drained.L = &w.mu, &w.mu
	return w
}

// appendFrame starts a frame whose payload is what fields appends, if it is not nil, and then more bytes.
func appendFrame(b []byte, k kind, id uint32, fields func([]byte) []byte, more int) []byte {
	start := len(b)
	b = binary.BigEndian.AppendUint32(append(b, 0, 0, 0, 0, byte(k)), id)
	if fields != nil {
		b = fields(b)
	}
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-headerSize+more))
	return b
}

// signal queues a frame with no payload. It never waits: such frames are how a stalled peer is noticed and let go.
func (w *writer) signal(k kind, id uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.queue = appendFrame(w.queue, k, id, nil, 0)
		w.ready.Signal()
	}
}

// send queues a frame of fields and body. It reports false if none of it will ever be sent.
func (w *writer) send(ctx context.Context, k kind, id uint32, fields func([]byte) []byte, body []byte) bool {
	if len(body) > rpc.PartSize {
		return w.sendLarge(ctx, appendFrame(nil, k, id, fields, len(body)), whole(body))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) > highWater {
		defer context.AfterFunc(ctx, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.drained.Broadcast()
		})()
	}
	for len(w.queue) > highWater && !w.closed {
		if ctx.Err() != nil {
			return false
		}
		w.drained.Wait()
	}
	if w.closed {
		return false
	}
	w.queue = append(appendFrame(w.queue, k, id, fields, len(body)), body...)
	w.ready.Signal()
	return true
}

// sendLarge is send for a frame that waits its turn. It returns when the writer has done with rest.
func (w *writer) sendLarge(ctx context.Context, head []byte, rest payload) bool {
	f := &largeFrame{head: head, rest: rest, begun: make(chan bool, 1)}
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return false
	}
	w.large = append(w.large, f)
	w.ready.Signal()
	w.mu.Unlock()
	select {
	case begun := <-f.begun:
		return begun
	case <-ctx.Done():
	}
	w.mu.Lock()
	if i := slices.Index(w.large, f); i >= 0 {
		w.large = slices.Delete(w.large, i, i+1)
		f.begun <- false
	}
	w.mu.Unlock()
	return <-f.begun
}

// run writes until close is called or the connection fails, and then closes the connection.
func (w *writer) run() {
	defer w.conn.Close()
	defer w.close()
	var spare []byte
	for {
		w.mu.Lock()
		for len(w.queue) == 0 && len(w.large) == 0 && !w.closed {
			w.ready.Wait()
		}
		w.mu.Unlock()
		// Other senders are often runnable by now; letting them go first saves a system call each.
		runtime.Gosched()
		w.mu.Lock()
		batch, closed := w.queue, w.closed
		w.queue = spare[:0]
		var large *largeFrame
		if len(w.large) > 0 {
			large, w.large[0], w.large = w.large[0], nil, w.large[1:]
			batch = append(batch, large.head...)
		}
		w.drained.Broadcast()
		w.mu.Unlock()
		err := w.write(batch)
		if large != nil {
			if err == nil {
				err = large.rest(w.write)
			}
			large.begun <- true
		}
		if err != nil || closed {
			return
		}
		if spare = batch; cap(batch) > keptBuffer {
			spare = nil
		}
	}
}

func (w *writer) write(batch []byte) error {
	for len(batch) > 0 {
		_ = w.conn.SetWriteDeadline(time.Now().Add(stallLimit))
		n, err := w.conn.Write(batch[:min(len(batch), highWater)])
		if err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}

// close lets run finish the small frames that are queued, and turns the large ones away.
func (w *writer) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	for _, f := range w.large {
		f.begun <- false
	}
	w.large = nil
	w.ready.Signal()
	w.drained.Broadcast()
}
