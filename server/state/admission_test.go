package state_test

import (
	"testing"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

func TestAnAdmissionOutlivesALeaveButNotItsTokenOrItsTime(t *testing.T) {
	s, key, expires := servertest.New(nil), []byte("key"), time.Now().Add(time.Hour)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	admit := func(node, accessor string) {
		t.Helper()
		_, err := state.Admit.Run(t.Context(), s, state.AdmitArgs{
			Admission: state.Admission{Key: key, Admission: model.Admission{Node: node, ExpirationTime: expires}},
			Replaces:  state.AdmissionOf(s.Store.View(), node).Index(), Token: &model.ACLToken{AccessorID: accessor, SecretID: "secret of " + accessor},
		})
		check(err)
		_, err = state.CatalogRegister.Run(t.Context(), s, model.RegisterRequest{Node: node, Address: "192.0.2.1"})
		check(err)
	}
	leave := func(node string) {
		_, err := state.CatalogDeregister.Run(t.Context(), s, model.DeregisterRequest{Node: node})
		check(err)
	}
	stands := func(node string) bool { return state.AdmissionOf(s.Store.View(), node).Stands(s.Store.View(), key) }

	admit("stays", "a")
	admit("stays", "b")
	admit("leaves", "c")
	leave("LEAVES")
	admit("revoked", "d")
	_, err := state.ACLDelete.Run(t.Context(), s, model.ACLRef{Kind: model.ACLKindToken, ID: "d"})
	check(err)
	leave("revoked")
	if !stands("stays") || !stands("leaves") || stands("revoked") {
		t.Errorf("these stand: %t, %t, %t", stands("stays"), stands("leaves"), stands("revoked"))
	}
	for accessor, want := range map[string]bool{"a": false, "b": true, "c": false} {
		if got := state.ACLToken(s.Store.View(), accessor) != nil; got != want {
			t.Errorf("token %s exists: %t", accessor, got)
		}
	}

	later := expires.Add(time.Second)
	if state.AdmissionsDue(s.Store.View(), expires) || !state.AdmissionsDue(s.Store.View(), later) {
		t.Error("the reaper is due at the wrong time")
	}
	_, err = state.AdmissionsReap.Run(t.Context(), s, later)
	check(err)
	if !stands("stays") || state.AdmissionOf(s.Store.View(), "leaves") != nil || state.AdmissionsDue(s.Store.View(), later) {
		t.Error("the reaper took a node that is in the catalog, or left one that is not")
	}
}
