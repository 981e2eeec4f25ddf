//go:build outside && unix

package ui

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// transact applies operations, as many at a time as a transaction takes.
func transact(t *testing.T, client *api.Client, count int, op func(i int) *api.TxnOp) {
	t.Helper()
	var ops api.TxnOps
	for i := range count {
		if ops = append(ops, op(i)); len(ops) == 128 || i == count-1 {
			ok, reply, _, err := client.Txn().Txn(ops, nil)
			if ops = nil; !ok {
				t.Fatal(reply, err)
			}
		}
	}
}

func TestServicesCountInstances(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	n := c.Server("s1", 1, "ui = true", `service { name = "api" }`, `service { name = "Web", check { ttl = "1h", status = "passing" } }`)
	other := c.Client("c1", []*harness.Node{n}, `service { name = "web" }`, `service { name = "zoo" }`)
	harness.StartReady(n, other)
	b := visit(t, n, "/ui/#/services")
	rows := func(want string) {
		t.Helper()
		b.until(`[...document.querySelectorAll('tbody tr')].map(r => r.querySelector('a').textContent + ' ' + r.querySelector('.badge').textContent.slice(0, 6)).join() === %s`, want)
	}
	rows("api 1 of 1,consul 1 of 1,Web 2 of 2,zoo 1 of 1")
	b.see("also registered as web")
	must(t, other.API().Agent().EnableNodeMaintenance("test"))
	rows("zoo 0 of 1,Web 1 of 2,api 1 of 1,consul 1 of 1")
	b.inspect("summary")
	b.choose("select[aria-label=Health]", "critical")
	rows("zoo 0 of 1,Web 1 of 2")
	must(t, other.API().Agent().DisableNodeMaintenance())
	b.see("Nothing matches")
	other.Kill()
	rows("zoo 0 of 1,Web 1 of 2")

	_, err := n.API().Catalog().Register(&api.CatalogRegistration{Node: "busy", Address: "127.0.0.9", Service: &api.AgentService{
		Service: "payments-gateway", Address: strings.Repeat("long-host-name.", 14) + "example", Port: 443, Tags: []string{"production"},
	}}, nil)
	must(t, err)
	transact(t, n.API(), 100, func(i int) *api.TxnOp {
		return &api.TxnOp{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: api.HealthCheck{Node: "busy", CheckID: fmt.Sprint("disk-", i), Status: "passing"}}}
	})
	b.open("/ui/#/nodes?name=busy")
	b.see("96 more checks")
	b.inView("tbody tr")
	b.until("document.querySelector('tbody a').getClientRects().length === 1")
	b.inspect("busy-node")

	// Were each window to hold its two queries, they would take all six of the browser's connections.
	b.open("/ui/#/nodes")
	b.holds(2)
	windows := []*browser{b}
	for range 3 {
		w := &browser{windows[len(windows)-1].another(), b.session}
		w.open("/ui/#/nodes")
		w.see("3 nodes")
		windows = append(windows, w)
	}
	register(t, n.API(), "newcomer", "web", "passing", "")
	for _, w := range windows {
		w.until("!document.hidden")
		w.see("newcomer")
		w.seeNo("not answering")
	}
	b.holds(2)
	// A window that has given way asks without blocking, over and over.
	b.until("(performance.clearResourceTimings(), true)")
	b.until("performance.getEntriesByType('resource').filter(r => r.name.endsWith('catalog/nodes?stale=')).length >= 2")
}

func TestLongListsKeepTheirPlace(t *testing.T) {
	t.Parallel()
	n := single(t)
	client := n.API()
	transact(t, client, 100, func(i int) *api.TxnOp {
		return &api.TxnOp{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: fmt.Sprint("node-", i), Address: "127.0.0.9"}}}
	})
	transact(t, client, 10_000, func(i int) *api.TxnOp {
		service := api.AgentService{ID: fmt.Sprint("web-", i), Service: "web"}
		return &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: fmt.Sprint("node-", i%100), Service: service}}
	})
	transact(t, client, 10_000, func(i int) *api.TxnOp {
		return &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVSet, Key: fmt.Sprint("big/key-", i), Value: []byte("v")}}
	})
	b := visit(t, n, "/ui/#/services")
	b.see("10,000 of 10,000 instances healthy")
	b.press("web")
	b.see("10,000 instances")
	b.fill(".search", "node-7")
	b.choose("select[aria-label=Health]", "passing")
	b.press("Next")
	b.until("(scrollTo(0, 700), location.hash.includes('y=700'))")
	inPlace := func() {
		t.Helper()
		b.see("1,100 of 10,000 instances", "51–100")
		b.fieldHolds(".search", "node-7")
		b.fieldHolds("select[aria-label=Health]", "passing")
		b.until("scrollY === 700")
	}
	link, err := b.eval("location.hash")
	must(t, err)
	b.until("(document.querySelectorAll('tbody a')[12].click(), true)")
	b.see("100 services")
	b.until("(history.back(), true)")
	inPlace()
	b.reload()
	inPlace()

	b.open("/ui/#/kv")
	b.fill("[aria-label='Search this folder only']", "key-9999")
	b.see("Its subfolders were not searched")
	b.press("Include subfolders")
	b.see("1 of 10,000 keys")
	b.inspect("deep")
	b.press("big/key-9999")
	b.fieldHolds("#value", "v")
	b.open("/ui/" + link)
	inPlace()
}

// The proxy answers as an agent does whose servers run release 0.1.0. It also makes up the state of an agent that must prove who it is.
func TestOlderServers(t *testing.T) {
	t.Parallel()
	n := withACLs(t)
	register(t, n.API(), "n1", "web", "critical", "")
	register(t, n.API(), "n1", "db", "passing", "")
	session, _, err := n.API().Session().CreateNoChecks(&api.SessionEntry{Name: "nightly", Node: "n1"}, nil)
	must(t, err)
	n.Put("job/lock?acquire="+session, "")
	b, mux := visitThroughProxy(t, n)
	for _, route := range []string{"health/summary", "session/locks", "acl/explain", "acl/check-rules", "operator/top", "operator/backup", "operator/autopilot/state"} {
		mux.HandleFunc("/v1/"+route, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "upgrade the servers first", http.StatusNotImplemented)
		})
	}
	b.open("/ui/")
	b.signIn("Sign in", root)
	b.see("cannot lose a server", "This takes servers of release 0.2.0")
	b.seeNo("Backup")
	b.press("Services")
	b.see("do not count instances", "1 failing check", "not known")
	b.until("!document.querySelector('main .badge.good')")
	b.inspect("older")
	b.press("Locks")
	b.see("nightly", "are not listed")
	b.press("Access")
	b.see("Initial Management Token", "This needs newer servers")
	b.open("/ui/#/access?kind=policies&new=1")
	b.fill("#Rules", "nonsense")
	b.see("will be checked when you save")
	b.open("/ui/#/kv?folder=job/")
	b.press("Delete folder")
	b.see("break 1 lock", "“nightly” on n1")

	mux.HandleFunc("/v1/agent/retry-join", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"State": "attesting", "ServersAlive": 1, "NextAttemptIn": -1, "Attempts": 1, "Diagnosis": {}}`)
	})
	b.open("/ui/#/")
	b.see("Proving its identity")
}
