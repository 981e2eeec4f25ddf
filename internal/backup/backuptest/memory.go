// Package backuptest has a target in memory, for tests.
package backuptest

import (
	"context"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"example.com/muster/internal/backup"
)

// Target is the storage that several machines share.
type Target struct {
	mu      sync.Mutex
	objects map[string][]byte
	claim   []byte
	version backup.Version
	swaps   int
}

// Op names a method of backup.Store.
type Op string

// The operations.
const (
	List      Op = "list"
	Get       Op = "get"
	Put       Op = "put"
	Delete    Op = "delete"
	ReadClaim Op = "read claim"
	SwapClaim Op = "swap claim"
)

// Writes reports whether the operation changes the target.
func (op Op) Writes() bool { return op == Put || op == Delete || op == SwapClaim }

// Path is one machine's way to the target. It calls run to let the operation take effect, and may also delay, refuse or disown it.
type Path func(ctx context.Context, op Op, run func() error) error

// Direct is a Path on which nothing goes wrong.
func Direct(_ context.Context, _ Op, run func() error) error { return run() }

// NewTarget returns an empty Target.
func NewTarget() *Target { return &Target{objects: map[string][]byte{}} }

// Via returns the target as one machine sees it.
func (t *Target) Via(p Path) backup.Store { return store{t, p} }

// Names lists the objects in order.
func (t *Target) Names() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.objects))
}

// Edit replaces an object with what change makes of a copy, and removes it if that is nil.
func (t *Target) Edit(name string, change func([]byte) []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.objects[name] = change(slices.Clone(t.objects[name])); t.objects[name] == nil {
		delete(t.objects, name)
	}
}

// DropClaim removes the claim, as an operator might.
func (t *Target) DropClaim() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.claim, t.version = nil, ""
}

type store struct {
	*Target
	path Path
}

func (s store) do(ctx context.Context, op Op, run func() error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return s.path(ctx, op, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return run()
	})
}

func (s store) List(ctx context.Context) (objects []backup.Object, err error) {
	err = s.do(ctx, List, func() error {
		for name, data := range s.objects {
			objects = append(objects, backup.Object{Name: name, Size: int64(len(data)), Modified: time.Unix(1, 0)})
		}
		return nil
	})
	return objects, err
}

func (s store) Get(ctx context.Context, name string, w io.Writer) error {
	return s.do(ctx, Get, func() error {
		data, found := s.objects[name]
		if !found {
			return backup.ErrNotFound
		}
		_, err := w.Write(data)
		return err
	})
}

func (s store) Put(ctx context.Context, name string, body *io.SectionReader) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return s.do(ctx, Put, func() error {
		s.objects[name] = data
		return nil
	})
}

func (s store) Delete(ctx context.Context, name string) error {
	return s.do(ctx, Delete, func() error {
		delete(s.objects, name)
		return nil
	})
}

func (s store) ReadClaim(ctx context.Context) (data []byte, version backup.Version, err error) {
	err = s.do(ctx, ReadClaim, func() error {
		data, version = s.claim, s.version
		return nil
	})
	return data, version, err
}

func (s store) SwapClaim(ctx context.Context, old backup.Version, claim []byte) (version backup.Version, err error) {
	err = s.do(ctx, SwapClaim, func() error {
		if s.version != old {
			return backup.ErrConflict
		}
		s.swaps++
		version = backup.Version(strconv.Itoa(s.swaps))
		s.claim, s.version = claim, version
		return nil
	})
	return version, err
}
