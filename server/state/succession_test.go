package state_test

import (
	"testing"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

func TestSuccessionEndsEverySessionAndRaisesEveryIndex(t *testing.T) {
	const floor = 1 << 40
	s := servertest.New(nil)
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(state.CatalogRegister.Run(t.Context(), s, model.RegisterRequest{Node: "n", Address: "127.0.0.1", Service: &model.NodeService{ID: "web", Service: "web"}}))
	must(state.SessionCreate.Run(t.Context(), s, model.Session{ID: "a", Node: "n", LockDelay: time.Second}))
	must(state.SessionCreate.Run(t.Context(), s, model.Session{ID: "b", Node: "n", Behavior: model.SessionDelete}))
	for _, op := range []model.KVOp{
		{Verb: model.KVLock, Key: "released", Session: "a"}, {Verb: model.KVLock, Key: "ephemeral", Session: "b"},
		{Verb: model.KVSet, Key: "plain"}, {Verb: model.KVSet, Key: "deleted"}, {Verb: model.KVDelete, Key: "deleted"},
	} {
		must(state.KVApply.Run(t.Context(), s, op))
	}
	s.Store.Succeed(state.Succession{Floor: floor})

	v, indexes := s.Store.View(), map[string]uint64{}
	for key, exists := range map[string]bool{"released": true, "plain": true, "ephemeral": false, "deleted": false, "unknown": false} {
		e, index := state.KVGet(v, key)
		if indexes[key] = index; (e != nil) != exists || (exists && (e.Session != "" || e.CreateIndex >= floor)) {
			t.Errorf("%s is %+v", key, e)
		}
	}
	_, indexes["sessions"] = state.Sessions(v)
	_, indexes["a session"] = state.SessionInfo(v, "a")
	_, indexes["nodes"] = state.Nodes(v, nil)
	_, indexes["an unknown node"] = state.FindNode(v, "unknown")
	_, indexes["a service"] = state.ServiceHealth(v, "web")
	_, indexes["an unknown service"] = state.ServiceHealth(v, "unknown")
	_, indexes["checks"] = state.ChecksInState(v, model.HealthCritical, nil)
	indexes["queries"], indexes["ACLs"] = state.QueriesIndex(v), state.ACLIndex(v)
	for read, index := range indexes {
		if index != floor {
			t.Errorf("the index of %s is %d", read, index)
		}
	}
	delays := 0
	for d := range state.LockDelays(v) {
		if delays++; d.Key != "released" || d.For != time.Second {
			t.Errorf("a lock delay is %+v", d)
		}
	}
	if sessions, _ := state.Sessions(v); len(sessions) > 0 || delays != 1 {
		t.Errorf("%d sessions and %d lock delays are left", len(sessions), delays)
	}
}
