package state

import (
	"fmt"
	"runtime"
	"testing"

	"example.com/muster/internal/model"
)

func kvMust(tb testing.TB, log *kvLog, verb model.KVVerb, key string, value []byte) {
	if _, err := KVApply.Run(tb.Context(), log, model.KVOp{Verb: verb, Key: key, Value: value}); err != nil {
		tb.Fatal(err)
	}
}

func TestKVKeysSkipsFolders(t *testing.T) {
	log := newKVLog()
	for i := range 300 {
		kvMust(t, log, model.KVSet, fmt.Sprintf("top/%d/%d", i%3, i), nil)
	}
	looked := 0
	keys, _ := KVKeys(log.store.View(), "top/", "/", func(string) bool { looked++; return true })
	if len(keys) != 3 || looked != 3 {
		t.Errorf("got %v after looking at %d keys; want 3 folders from 3 keys", keys, looked)
	}
}

func TestKVReadsIgnoreOtherKeys(t *testing.T) {
	log := newKVLog()
	kvMust(t, log, model.KVSet, "mine/a", nil)
	all := func(string) bool { return true }
	indexes := func() (got [4]uint64, fired func() bool) {
		v := log.store.View()
		_, got[0] = KVGet(v, "mine/a")
		_, got[1] = KVGet(v, "mine/missing")
		_, got[2] = KVList(v, "mine/", all)
		_, got[3] = KVKeys(v, "mine", "/", all)
		return got, v.Watch().Fired
	}
	before, fired := indexes()
	kvMust(t, log, model.KVSet, "other", nil)
	kvMust(t, log, model.KVDelete, "other", nil)
	kvMust(t, log, model.KVSet, "mine/a", nil)
	kvMust(t, log, model.KVDelete, "mine/missing", nil)
	if after, _ := indexes(); after != before || fired() {
		t.Errorf("indexes went from %v to %v; watch fired: %v", before, after, fired())
	}
}

// BenchmarkKVMillionKeys reports what a key costs in memory beyond its 16-byte name and 16-byte value.
func BenchmarkKVMillionKeys(b *testing.B) {
	const keys = 1_000_000
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	before, log := heap(), newKVLog()
	for i := 0; i < keys; {
		ops := make([]model.TxnOp, 100)
		for j := range ops {
			ops[j].KV = &model.KVOp{Verb: model.KVSet, Key: fmt.Sprintf("app/%03d/%08d", i%100, i), Value: make([]byte, 16)}
			i++
		}
		if _, err := TxnApply.Run(b.Context(), log, ops); err != nil {
			b.Fatal(err)
		}
	}
	overhead := (heap()-before)/keys - 32
	b.Run("put", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			kvMust(b, log, model.KVSet, fmt.Sprintf("app/%03d/%08d", i%100, i%keys), fmt.Appendf(nil, "%256d", i))
		}
		b.ReportMetric(overhead, "overhead-B/key")
	})
	b.Run("get", func(b *testing.B) {
		for b.Loop() {
			KVGet(log.store.View(), "app/042/00000042")
		}
	})
	b.Run("folders", func(b *testing.B) {
		for b.Loop() {
			KVKeys(log.store.View(), "app/", "/", func(string) bool { return true })
		}
	})
}
