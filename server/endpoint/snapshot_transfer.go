package endpoint

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"hash"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
)

const (
	maxTransfers   = 4
	transferIdle   = 2 * time.Minute
	transferPrefix = "muster-snapshot-"
)

// transfer is a temporary file of state on its way to or from an agent.
type transfer struct {
	mu sync.Mutex
	// file is nil once the transfer has ended.
	file *os.File
	size int64
	sum  hash.Hash
	idle *time.Timer
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.file.Write(p)
	t.size += int64(n)
	t.sum.Write(p[:n])
	return n, err
}

func (t *transfer) checksum() [sha256.Size]byte { return [sha256.Size]byte(t.sum.Sum(nil)) }

// transfers holds a server's open transfers by their random IDs.
type transfers struct {
	dir string

	mu   sync.Mutex
	byID map[string]*transfer
}

// newTransfers also removes the files that a crash left in dir.
func newTransfers(dir string) *transfers {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), transferPrefix) {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
	return &transfers{dir: dir, byID: map[string]*transfer{}}
}

func (ts *transfers) open() (id string, err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.byID) >= maxTransfers {
		return "", rpc.Errorf(rpc.RateLimited, "this server already has %d snapshots in transfer; try again when one has ended (an idle one ends after %v)", maxTransfers, transferIdle)
	}
	if ts.dir != "" {
		// CreateTemp reports the failure.
		_ = os.MkdirAll(ts.dir, 0o700)
	}
	file, err := os.CreateTemp(ts.dir, transferPrefix)
	if err != nil {
		return "", fmt.Errorf("the server cannot make a temporary file for the snapshot: %w", err)
	}
	// Where an open file can be removed, even a crash leaves nothing behind.
	_ = os.Remove(file.Name())
	id = rand.Text()
	ts.byID[id] = &transfer{file: file, sum: sha256.New(), idle: time.AfterFunc(transferIdle, func() { ts.drop(id) })}
	return id, nil
}

// use runs fn with the transfer to itself. A failure ends the transfer.
func (ts *transfers) use(id string, fn func(*transfer) error) error {
	ts.mu.Lock()
	t := ts.byID[id]
	ts.mu.Unlock()
	err := t.run(fn)
	if err != nil {
		ts.drop(id)
	}
	return err
}

func (t *transfer) run(fn func(*transfer) error) error {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	if t == nil || t.file == nil {
		return fmt.Errorf("the snapshot transfer was lost, because the leader changed or it was idle for %v; try again", transferIdle)
	}
	t.idle.Stop()
	defer t.idle.Reset(transferIdle)
	return fn(t)
}

func (ts *transfers) drop(id string) {
	ts.mu.Lock()
	t := ts.byID[id]
	delete(ts.byID, id)
	ts.mu.Unlock()
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle.Stop()
	_ = t.file.Close()
	_ = os.Remove(t.file.Name())
	t.file = nil
}

func (ts *transfers) dropAll() {
	ts.mu.Lock()
	ids := slices.Collect(maps.Keys(ts.byID))
	ts.mu.Unlock()
	for _, id := range ids {
		ts.drop(id)
	}
}
