package kvapi_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/server/endpoint"
)

func TestBlockedReadSeesADelete(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	r.expect("PUT kv/app/a", 200, "true")
	r.expect("PUT kv/app/b", 200, "true")
	_, before, err := r.client.KV().List("app/", nil)
	must(t, err)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		r.expect("PUT kv/other", 200, "true")
		r.expect("DELETE kv/app/b", 200, "true")
	})
	pairs, after, err := r.client.KV().List("app/", &api.QueryOptions{WaitIndex: before.LastIndex, WaitTime: time.Minute})
	if err != nil || len(pairs) != 1 || after.LastIndex <= before.LastIndex {
		t.Errorf("got %d keys and %+v after index %d: %v", len(pairs), after, before.LastIndex, err)
	}
}

func TestConsulClientLock(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	newLock := func(o api.LockOptions) *api.Lock {
		o.Key = "leader"
		lock, err := r.client.LockOpts(&o)
		must(t, err)
		return lock
	}
	tryOnce := func() bool {
		held, err := newLock(api.LockOptions{LockTryOnce: true, LockWaitTime: time.Millisecond}).Lock(nil)
		must(t, err)
		return held != nil
	}
	first := newLock(api.LockOptions{})
	_, err := first.Lock(nil)
	must(t, err)
	if tryOnce() {
		t.Fatal("two clients hold the lock")
	}
	must(t, first.Unlock())

	id := r.session(`{"LockDelay":"60s"}`)
	lost, err := newLock(api.LockOptions{Session: id}).Lock(nil)
	must(t, err)
	r.expect("PUT session/destroy/"+id, 200, "true")
	<-lost
	other := r.session("")
	r.expect("PUT kv/leader?acquire="+other, 200, "false")
	r.expect(txn(keyOp("lock", "leader", `,"Session":"`+other+`"`)), 409, "…due to lock delay…")
}

func TestConsulClientSemaphore(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	var inside atomic.Int32
	var clients sync.WaitGroup
	for range 6 {
		semaphore, err := r.client.SemaphorePrefix("slots", 2)
		must(t, err)
		clients.Go(func() {
			if _, err := semaphore.Acquire(nil); err != nil {
				t.Error(err)
				return
			}
			inside.Add(1)
			r.expect("GET kv/slots/.lock?raw", 200, `{"Limit":2,…`)
			if n := inside.Add(-1) + 1; n > 2 {
				t.Errorf("%d clients held 2 slots", n)
			}
			if err := semaphore.Release(); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
}

func TestConsulClientTxn(t *testing.T) {
	ok, resp, _, err := newRig(t, endpoint.KVOptions{}).client.Txn().Txn(api.TxnOps{
		{KV: &api.KVTxnOp{Verb: api.KVSet, Key: "k", Value: []byte("v")}},
		{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: "n", Address: "127.0.0.2"}}},
		{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: "n", Service: api.AgentService{Service: "web", Port: 80}}},
		{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: api.HealthCheck{
			Node: "n", CheckID: "c", Definition: api.HealthCheckDefinition{TCP: "127.0.0.2:80", IntervalDuration: time.Second},
		}}},
	}, nil)
	if err != nil || !ok || len(resp.Results) != 4 {
		t.Fatalf("got %v, %+v, %v", ok, resp, err)
	}
	if s, c := resp.Results[2].Service, resp.Results[3].Check; s.Port != 80 || c.Definition.IntervalDuration != time.Second {
		t.Errorf("got %+v and %+v", s, c)
	}
}
