package consensus

import (
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// futures makes raft's futures end. By themselves they have no deadline, and those that are queued when raft
// stops are never answered. Each has an exported channel for the purpose, in a type that is not exported.
type futures struct {
	// fields holds that channel's place in each type of future.
	fields  sync.Map
	waiting atomic.Int64

	mu     sync.Mutex
	giveUp chan struct{}
	final  bool
}

// await returns raft.ErrRaftShutdown if the future is abandoned first.
func (f *futures) await(future raft.Future) error {
	if v := reflect.ValueOf(future); v.Kind() == reflect.Pointer {
		place, ok := f.fields.Load(v.Type())
		if !ok {
			field, _ := v.Type().Elem().FieldByName("ShutdownCh")
			place, _ = f.fields.LoadOrStore(v.Type(), field.Index)
		}
		f.mu.Lock()
		giveUp := f.giveUp
		f.mu.Unlock()
		v.Elem().FieldByIndex(place.([]int)).Set(reflect.ValueOf(giveUp))
	}
	return future.Error()
}

// commit is await for a future whose wait shows that the leader has work to do.
func (f *futures) commit(future raft.Future) error {
	f.waiting.Add(1)
	defer f.waiting.Add(-1)
	return f.await(future)
}

// abandon ends the waits in progress and, if it is final, all later ones.
func (f *futures) abandon(final bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.final {
		return
	}
	close(f.giveUp)
	if f.final = final; !final {
		f.giveUp = make(chan struct{})
	}
}
