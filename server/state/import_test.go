package state

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"testing"
	"time"

	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

func importConsul(data []byte, present db.Reader) (*db.View, error) {
	im := NewImporter()
	found, err := consuldata.ReadSnapshot(bufio.NewReader(bytes.NewReader(data)), consuldata.Checks{
		Query:  func(*model.PreparedQuery) error { return nil },
		Method: func(*model.ACLAuthMethod) error { return nil },
		Rule:   func(*model.ACLAuthMethod, *model.ACLBindingRule) error { return nil },
	}, im.AddKey)
	if err != nil {
		return nil, err
	}
	return im.Finish(&found.Imported, present, "dc1", time.Unix(1e9, 0))
}

// FuzzImport checks that whatever is imported is a state that a server can load, with nothing opened up.
func FuzzImport(f *testing.F) {
	saved, err := os.ReadFile("../../internal/consuldata/testdata/consul-1.7.3.bin")
	if err != nil {
		f.Fatal(err)
	}
	if _, err := importConsul(saved, New().View()); err != nil {
		f.Fatal(err)
	}
	f.Add(saved)
	f.Add([]byte("\x81\xa9LastIndex\x01\x02\x82\xa3Key\xa1a\xa7Session\xa1s\x11\x81\xa8SecretID\xa1x\x00\x82\xa4Node\xa1n\xa5Check\x80"))
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := importConsul(data, New().View())
		if err != nil {
			return
		}
		var dump bytes.Buffer
		loaded := New()
		if err := v.Dump(&dump); err != nil {
			t.Fatal(err)
		}
		if err := loaded.Restore(io.NopCloser(&dump)); err != nil || loaded.View().Checksum() != v.Checksum() {
			t.Fatalf("the state does not survive a snapshot: %v", err)
		}
		for e := range kvTable.All(v) {
			if e.Session != "" || e.ModifyIndex > v.Index() {
				t.Fatalf("%+v, at index %d", e, v.Index())
			}
		}
		if aclTokens.Len(v) > 0 && ACLSetupOf(v).CheckBootstrap(0) == nil {
			t.Fatal("there are tokens, and bootstrap is open")
		}
	})
}

func TestAnImportWithoutACLsKeepsTheClustersOwn(t *testing.T) {
	log := newKVLog()
	kvMust(t, log, model.KVSet, "replaced", nil)
	if _, err := ACLInit.Run(t.Context(), log, ACLInitArgs{
		Policies: []model.ACLPolicy{{ID: model.ACLManagementPolicyID}}, InitialSecret: "root", InitialAccessor: "id",
	}); err != nil {
		t.Fatal(err)
	}
	v, err := importConsul([]byte("\x81\xa9LastIndex\x07"), log.store.View())
	if err != nil {
		t.Fatal(err)
	}
	if ACLTokenBySecret(v, "root") == nil || ACLSetupOf(v).CheckBootstrap(0) == nil || kvTable.Len(v) != 0 {
		t.Errorf("got %+v and %d keys", ACLSetupOf(v), kvTable.Len(v))
	}
}

func TestAnImportLeavesAdmittedNodesTheirWayIn(t *testing.T) {
	log, key := newKVLog(), []byte("key")
	for _, node := range []string{"admitted", "revoked"} {
		if _, err := Admit.propose(t.Context(), log, AdmitArgs{
			Admission: Admission{Key: key, Admission: model.Admission{Node: node}}, Token: &model.ACLToken{AccessorID: node, SecretID: "secret of " + node},
		}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := ACLDelete.Run(t.Context(), log, model.ACLRef{Kind: model.ACLKindToken, ID: "revoked"}); err != nil {
		t.Fatal(err)
	}
	v, err := importConsul([]byte("\x81\xa9LastIndex\x07\x11\x81\xa8SecretID\xa1x"), log.store.View())
	if err != nil {
		t.Fatal(err)
	}
	if !AdmissionOf(v, "admitted").Stands(v, key) || AdmissionOf(v, "revoked").Stands(v, key) || aclTokens.Len(v) != 2 {
		t.Errorf("with %d tokens, the admitted node stands: %t", aclTokens.Len(v), AdmissionOf(v, "admitted").Stands(v, key))
	}
}

func TestAnImportKeepsLocksAboveALostClusters(t *testing.T) {
	const floor = 1 << 40
	heir := New()
	heir.Succeed(Succession{Floor: floor})
	v, err := importConsul([]byte("\x81\xa9LastIndex\x07"), heir.View())
	if err != nil {
		t.Fatal(err)
	}
	if next := nextLockIndex(v, 3); next <= floor {
		t.Errorf("the next LockIndex is %d", next)
	}
}
