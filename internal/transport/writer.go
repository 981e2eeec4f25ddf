package transport

import (
	"encoding/binary"
	"net"
	"runtime"
	"sync"
	"time"
)

const (
	// highWater is how much may be queued before senders wait.
	highWater = 4 << 20
	// keptBuffer is the largest buffer that is reused, so one big reply does not stay in memory.
	keptBuffer = 256 << 10
	// stallLimit is how long a peer may accept nothing before it is dropped.
	stallLimit = 30 * time.Second
)

// writer gathers frames from many goroutines and sends all that are waiting in one write.
type writer struct {
	conn net.Conn

	mu      sync.Mutex
	ready   sync.Cond
	drained sync.Cond
	queue   []byte
	closed  bool
}

func newWriter(conn net.Conn) *writer {
	w := &writer{conn: conn}
	w.ready.L, w.drained.L = &w.mu, &w.mu
	return w
}

// send queues a frame whose payload fill appends. It reports false if the frame will never be sent.
func (w *writer) send(k kind, id uint32, fill func([]byte) []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Frames with no payload never wait: they are how a stalled peer is noticed and let go.
	for fill != nil && len(w.queue) > highWater && !w.closed {
		w.drained.Wait()
	}
	if w.closed {
		return false
	}
	start := len(w.queue)
	w.queue = binary.BigEndian.AppendUint32(append(w.queue, 0, 0, 0, 0, byte(k)), id)
	if fill != nil {
		w.queue = fill(w.queue)
	}
	binary.BigEndian.PutUint32(w.queue[start:], uint32(len(w.queue)-start-headerSize))
	w.ready.Signal()
	return true
}

// run writes until close is called or the connection fails, and then closes the connection.
func (w *writer) run() {
	defer w.conn.Close()
	defer w.close()
	var spare []byte
	for {
		w.mu.Lock()
		for len(w.queue) == 0 && !w.closed {
			w.ready.Wait()
		}
		w.mu.Unlock()
		// Other senders are often runnable by now; letting them go first saves a system call each.
		runtime.Gosched()
		w.mu.Lock()
		batch := w.queue
		w.queue = spare[:0]
		w.drained.Broadcast()
		w.mu.Unlock()
		if len(batch) == 0 || !w.write(batch) {
			return
		}
		if spare = batch; cap(batch) > keptBuffer {
			spare = nil
		}
	}
}

func (w *writer) write(batch []byte) bool {
	for len(batch) > 0 {
		_ = w.conn.SetWriteDeadline(time.Now().Add(stallLimit))
		n, err := w.conn.Write(batch[:min(len(batch), highWater)])
		if err != nil {
			return false
		}
		batch = batch[n:]
	}
	return true
}

// close lets run finish what is queued.
func (w *writer) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.ready.Signal()
	w.drained.Broadcast()
}
