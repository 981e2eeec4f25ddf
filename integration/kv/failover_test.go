package kv

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

func TestSessionsAcrossAChangeOfLeader(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3, `session_ttl_min = "1s"`)
	waitInCatalog(t, client)
	kv, sessions := client.API().KV(), client.API().Session()
	create := func(e api.SessionEntry) string {
		id, _, err := sessions.CreateNoChecks(&e, nil)
		must(t, err)
		return id
	}
	acquire := func(key, session string) bool {
		ok, _, err := kv.Acquire(&api.KVPair{Key: key, Session: session}, nil)
		must(t, err)
		return ok
	}
	steady, ended := create(api.SessionEntry{TTL: "1h"}), create(api.SessionEntry{LockDelay: time.Minute})
	if !acquire("held", steady) || !acquire("delayed", ended) {
		t.Fatal("a free lock was refused")
	}
	leader, _ := harness.Leader(servers...)
	began := time.Now()
	_, err := sessions.Destroy(ended, nil)
	must(t, err)
	brief := create(api.SessionEntry{TTL: "1s"})
	leader.Kill()
	client.Put("election", "over")

	if renewed, _, err := sessions.Renew(steady, nil); renewed == nil {
		t.Fatalf("the new leader did not renew a session: %v", err)
	}
	if acquire("held", create(api.SessionEntry{})) {
		t.Error("the lock was lost")
	}
	if acquire("delayed", steady) && time.Since(began) < time.Minute {
		t.Error("the lock delay was lost")
	}
	harness.Eventually(t, "the end of a TTL", func() error {
		s, _, err := sessions.Info(brief, nil)
		if s != nil {
			return errors.New("the session still exists")
		}
		return err
	})
}
