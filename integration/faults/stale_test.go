//go:build outside && linux

package faults

import (
	"net/http"
	"testing"

	"example.com/muster/integration/harness"
)

func TestAStaleReadIsNeverOlderThanTheCallersIndex(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3, `performance { rpc_hold_timeout = "2s" }`)
	leader, followers := l.roles()
	behind := followers[0]
	l.put(leader, "k", "old")
	l.waitEqual()
	// The client still reaches it, and may pick it.
	behind.isolate(without(l.servers, behind))
	l.put(leader, "k", "new")
	path := "/v1/kv/k?raw&stale&wait=200ms&index=" + leader.HTTP(http.MethodGet, "/v1/kv/k", "").Header.Get("X-Consul-Index")

	if r := behind.HTTP(http.MethodGet, "/v1/kv/k?raw&stale", ""); r.Body != "old" {
		t.Fatalf("%s should be behind, and answer a read with no index: %d %s", behind.Name, r.Status, r.Body)
	}
	for _, via := range []*member{behind, l.client} {
		if r := via.HTTP(http.MethodGet, path, ""); r.Status < http.StatusInternalServerError && r.Body != "new" {
			t.Errorf("through %s, %s gave %d %q at index %s", via.Name, path, r.Status, r.Body, r.Header.Get("X-Consul-Index"))
		}
	}
	behind.unfilter()
	harness.Eventually(t, "the new value", func() error {
		r := behind.HTTP(http.MethodGet, path, "")
		if r.Body == "old" {
			t.Fatal("the old value came while it caught up")
		}
		return harness.Expect(r.Body == "new", "%d %s", r.Status, r.Body)
	})
}
