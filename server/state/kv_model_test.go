package state

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// kvLog applies entries at once, by a clock that the test moves.
type kvLog struct {
	store *Store
	index uint64
	now   time.Time
}

func newKVLog() *kvLog { return &kvLog{store: New(), index: 1, now: time.Unix(1e9, 0)} }

func (l *kvLog) Append(_ context.Context, entry []byte) (Outcome, error) {
	l.index++
	return l.store.Apply(&raft.Log{Index: l.index, Data: entry, AppendedAt: l.now}).(Outcome), nil
}

// naiveKV is the specification of keys and sessions, with no indexes or tombstones.
type naiveKV struct {
	log      *kvLog
	keys     map[string]model.KVEntry
	delays   map[string]time.Time
	sessions map[string]model.Session
	// passing says, for each registered node, whether its one check passes.
	passing map[string]bool
}

func (m *naiveKV) apply(op model.KVOp) (ok, failed bool) {
	old, exists := m.keys[op.Key]
	next := model.KVEntry{Key: op.Key, Value: op.Value, Flags: op.Flags, Session: old.Session}
	switch op.Verb {
	case model.KVCAS:
		if op.Index != old.ModifyIndex {
			return false, false
		}
	case model.KVLock:
		if _, known := m.sessions[op.Session]; !known {
			return false, true
		}
		if next.Session, next.LockIndex = op.Session, old.LockIndex; old.Session != op.Session {
			if next.LockIndex++; old.Session != "" || m.log.now.Before(m.delays[op.Key]) {
				return false, false
			}
		}
	case model.KVUnlock:
		if next.Session, next.LockIndex = "", old.LockIndex; old.Session != op.Session {
			return false, false
		}
	case model.KVDelete, model.KVDeleteCAS, model.KVDeleteTree:
		if op.Verb == model.KVDeleteCAS && exists && op.Index != old.ModifyIndex {
			return false, false
		}
		maps.DeleteFunc(m.keys, func(k string, _ model.KVEntry) bool {
			return k == op.Key || op.Verb == model.KVDeleteTree && strings.HasPrefix(k, op.Key)
		})
		return true, false
	}
	if next.CreateIndex, next.ModifyIndex = old.CreateIndex, old.ModifyIndex; !exists {
		next.CreateIndex = m.log.index
	}
	if !reflect.DeepEqual(next, old) {
		next.ModifyIndex = m.log.index
	}
	m.keys[op.Key] = next
	return true, false
}

func (m *naiveKV) end(which func(model.Session) bool) {
	for id, s := range m.sessions {
		if !which(s) {
			continue
		}
		delete(m.sessions, id)
		for k, e := range m.keys {
			if e.Session != id {
				continue
			}
			m.delays[k] = m.log.now.Add(min(s.LockDelay, time.Minute))
			e.Session, e.ModifyIndex = "", m.log.index
			if m.keys[k] = e; s.Behavior == model.SessionDelete {
				delete(m.keys, k)
			}
		}
	}
}

func (m *naiveKV) list(match func(key string) bool) (entries []*model.KVEntry) {
	for _, k := range slices.Sorted(maps.Keys(m.keys)) {
		if match(k) {
			entries = append(entries, new(m.keys[k]))
		}
	}
	return entries
}

func (m *naiveKV) names(prefix, separator string, visible func(string) bool) (names []string) {
	for _, e := range m.list(visible) {
		if rest, ok := strings.CutPrefix(e.Key, prefix); ok {
			if separator != "" {
				rest = strings.SplitAfter(rest, separator)[0]
			}
			names = append(names, prefix+rest)
		}
	}
	return slices.Compact(names)
}

func (m *naiveKV) sessionList(match func(model.Session) bool) (list []*model.Session) {
	for _, id := range slices.Sorted(maps.Keys(m.sessions)) {
		if match(m.sessions[id]) {
			list = append(list, new(m.sessions[id]))
		}
	}
	return list
}

// kvProbe compares one read with the model after every step.
type kvProbe func(t *testing.T, v *db.View)

func newKVProbe[R any](name string, read func(*db.View) (R, uint64), want func() R) kvProbe {
	var (
		last      R
		lastIndex uint64
		watch     *db.Watch
	)
	return func(t *testing.T, v *db.View) {
		got, index := read(v)
		changed := watch != nil && !reflect.DeepEqual(got, last)
		switch {
		case !reflect.DeepEqual(got, want()):
			t.Fatalf("%s at %d = %+v, want %+v", name, v.Index(), got, want())
		case index < lastIndex || index > v.Index() || changed && index == lastIndex:
			t.Fatalf("%s at %d: the index went from %d to %d; result changed: %v", name, v.Index(), lastIndex, index, changed)
		case watch != nil && index != lastIndex && !watch.Fired():
			t.Fatalf("%s at %d changed, and its watch did not fire", name, v.Index())
		}
		if watch != nil {
			watch.Stop()
		}
		last, lastIndex, watch = got, index, v.Watch()
	}
}

type kvWorld struct {
	naiveKV
	t                      *testing.T
	rng                    *rand.Rand
	keyNames, nodes, begun []string
}

func kvPick[T any](w *kvWorld, from ...T) T { return from[w.rng.IntN(len(from))] }

func kvRun[Q, R any](w *kvWorld, c Command[Q, R], q Q) R {
	r, err := c.Run(w.t.Context(), w.log, q)
	if err != nil {
		w.t.Fatalf("%+v: %v", q, err)
	}
	return r
}

func (w *kvWorld) probes() (probes []kvProbe) {
	for _, key := range w.keyNames {
		probes = append(probes, newKVProbe("get "+key, func(v *db.View) (*model.KVEntry, uint64) { return KVGet(v, key) },
			func() *model.KVEntry { return append(w.list(func(k string) bool { return k == key }), nil)[0] }))
	}
	for _, visible := range []func(string) bool{func(string) bool { return true }, func(k string) bool { return !strings.HasSuffix(k, "a") }} {
		for _, prefix := range []string{"", "a", "a/"} {
			probes = append(probes, newKVProbe("list "+prefix,
				func(v *db.View) ([]*model.KVEntry, uint64) { return KVList(v, prefix, visible) },
				func() []*model.KVEntry {
					return w.list(func(k string) bool { return strings.HasPrefix(k, prefix) && visible(k) })
				}))
			for _, separator := range []string{"", "/", "/b", "\xff"} {
				probes = append(probes, newKVProbe(fmt.Sprintf("keys %q %q", prefix, separator),
					func(v *db.View) ([]string, uint64) { return KVKeys(v, prefix, separator, visible) },
					func() []string { return w.names(prefix, separator, visible) }))
			}
		}
	}
	sessions := func(name string, read func(*db.View) ([]*model.Session, uint64), match func(model.Session) bool) {
		probes = append(probes, newKVProbe(name, read, func() []*model.Session { return w.sessionList(match) }))
	}
	sessions("sessions", func(v *db.View) ([]*model.Session, uint64) { return Sessions(v) }, func(model.Session) bool { return true })
	sessions("session", func(v *db.View) ([]*model.Session, uint64) { return SessionInfo(v, "S03") }, func(s model.Session) bool { return s.ID == "s03" })
	sessions("sessions of n1", func(v *db.View) ([]*model.Session, uint64) { return SessionsOfNode(v, "N1") },
		func(s model.Session) bool { return s.Node == "n1" })
	return probes
}

func (w *kvWorld) recentSession() string { return kvPick(w, w.begun[max(len(w.begun)-3, 0):]...) }

func (w *kvWorld) randomOp() model.KVOp {
	key := kvPick(w, w.keyNames...)
	return model.KVOp{
		Verb: kvPick(w, model.KVSet, model.KVSet, model.KVCAS, model.KVLock, model.KVLock, model.KVLock, model.KVUnlock,
			model.KVDelete, model.KVDeleteCAS, model.KVDeleteTree),
		Key: key, Value: kvPick(w, nil, []byte("x")), Flags: kvPick[uint64](w, 0, 0, 1<<64-1),
		Index: kvPick(w, 0, 3, w.keys[key].ModifyIndex), Session: w.recentSession(),
	}
}

func (w *kvWorld) step() {
	w.log.now = w.log.now.Add(time.Second)
	switch n, node := w.rng.IntN(100), kvPick(w, w.nodes...); {
	case n < 58:
		op := w.randomOp()
		got, err := KVApply.Run(w.t.Context(), w.log, op)
		if ok, failed := w.apply(op); got != ok || failed != (err != nil) {
			w.t.Fatalf("%+v = %v, %v; want %v, failure %v", op, got, err, ok, failed)
		}
	case n < 70:
		w.txn()
	case n < 80:
		w.createSession(node)
	case n < 84:
		id := w.recentSession()
		kvRun(w, SessionsEnd, []string{id})
		w.end(func(s model.Session) bool { return s.ID == id })
	case n < 92:
		status := kvPick(w, model.HealthPassing, model.HealthWarning, model.HealthCritical)
		kvRun(w, CatalogRegister, model.RegisterRequest{Node: node, Check: &model.HealthCheck{CheckID: "c", Status: status}})
		w.passing[node] = status != model.HealthCritical
		w.end(func(s model.Session) bool { return s.Node == node && len(s.NodeChecks) > 0 && !w.passing[node] })
	case n < 94:
		check := kvPick(w, "", "c")
		kvRun(w, CatalogDeregister, model.DeregisterRequest{Node: strings.ToUpper(node), CheckID: check})
		if _, registered := w.passing[node]; registered && check != "" {
			w.passing[node] = false
		} else {
			delete(w.passing, node)
		}
		w.end(func(s model.Session) bool { return s.Node == node && (check == "" || len(s.NodeChecks) > 0) })
	case n < 98:
		for step := (&Reap{UpTo: w.rng.Uint64N(w.log.index + 1), Limit: 2}); step != nil && w.rng.IntN(9) > 0; {
			step = kvRun(w, TombstonesReap, *step)
		}
	default:
		var dump bytes.Buffer
		if err := w.log.store.View().Dump(&dump); err != nil {
			w.t.Fatal(err)
		}
		if err := w.log.store.Restore(io.NopCloser(&dump)); err != nil {
			w.t.Fatal(err)
		}
	}
}

func (w *kvWorld) txn() {
	ops := []model.TxnOp{{KV: new(w.randomOp())}, {KV: new(w.randomOp())}}
	resp, before, failures := kvRun(w, TxnApply, ops), maps.Clone(w.keys), 0
	for _, op := range ops {
		if ok, _ := w.apply(*op.KV); !ok {
			failures++
		}
	}
	if failures > 0 {
		w.keys = before
	}
	if len(resp.Errors) != failures {
		w.t.Fatalf("the transaction gave %+v, want %d errors", resp.Errors, failures)
	}
}

func (w *kvWorld) createSession(node string) {
	s := model.Session{
		ID: fmt.Sprintf("s%02d", len(w.begun)), Node: node, Behavior: kvPick(w, model.SessionRelease, model.SessionDelete),
		LockDelay: kvPick(w, 0, 10*time.Second, time.Hour), NodeChecks: kvPick(w, nil, []string{"c"}), TTL: kvPick(w, "", "10s"),
	}
	_, err := SessionCreate.Run(w.t.Context(), w.log, s)
	passing, registered := w.passing[node]
	if want := registered && (passing || s.NodeChecks == nil); want != (err == nil) {
		w.t.Fatalf("creating %+v: %v", s, err)
	}
	if err == nil {
		s.CreateIndex, s.ModifyIndex = w.log.index, w.log.index
		w.sessions[s.ID], w.begun = s, append(w.begun, s.ID)
	}
}

func TestKVAndSessionsMatchTheModel(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &kvWorld{
				naiveKV: naiveKV{newKVLog(), map[string]model.KVEntry{}, map[string]time.Time{}, map[string]model.Session{}, map[string]bool{}},
				t:       t, rng: rand.New(rand.NewPCG(seed, 0)), nodes: []string{"n1", "n2"}, begun: []string{"none"},
				keyNames: []string{"a", "a/", "a/a", "a/b/a", "a/b/b", "a/b/c", "a0", "a\xffb", "b/b", "\xff\xff"},
			}
			probes := w.probes()
			for range 300 {
				w.step()
				for _, probe := range probes {
					probe(t, w.log.store.View())
				}
			}
			kvRun(w, SessionsEnd, w.begun)
			w.log.now = w.log.now.Add(time.Minute)
			for step := (&Reap{UpTo: w.log.index, Limit: 3}); step != nil; {
				step = kvRun(w, TombstonesReap, *step)
			}
			if v := w.log.store.View(); HasTombstones(v) || LeaseCount(v) > 0 {
				t.Error("tombstones, lock delays or leases were left behind")
			}
		})
	}
}
