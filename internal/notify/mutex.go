package notify

import "sync"

// Mutex is a lock that may be held across a disk write. Unlike with sync.Mutex, virtual time goes on
// while a goroutine waits for it, so a stalled disk can be simulated. The zero value is ready.
type Mutex struct {
	mu   sync.Mutex
	free sync.Cond
	held bool
}

// Lock waits for the lock.
func (m *Mutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.free.L == nil {
		m.free.L = &m.mu
	}
	for m.held {
		m.free.Wait()
	}
	m.held = true
}

// Unlock releases it.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = false
	m.free.Signal()
}
