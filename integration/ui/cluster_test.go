//go:build outside && unix

package ui

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

func visit(t *testing.T, n *harness.Node, path string) *browser {
	t.Helper()
	b := newBrowser(t, "http://"+n.Addr(8500))
	b.open(path)
	return b
}

// visitThroughProxy adds a path prefix, and lets the test answer routes in the agent's place.
func visitThroughProxy(t *testing.T, n *harness.Node) (*browser, *http.ServeMux) {
	mux := http.NewServeMux()
	mux.Handle("/", forwardTo(n))
	proxy := httptest.NewServer(http.StripPrefix("/muster", mux))
	t.Cleanup(proxy.Close)
	return newBrowser(t, proxy.URL+"/muster"), mux
}

func forwardTo(n *harness.Node) http.Handler {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Addr(8500)})
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return forward
}

func single(t *testing.T, hcl ...string) *harness.Node {
	t.Helper()
	n := harness.New(t).Server("s1", 1, append(hcl, "ui = true")...)
	harness.StartReady(n)
	return n
}

func TestClusterFormsAndFalls(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	s := c.Servers(3, "ui = true", fmt.Sprintf("backup { target = %q }", t.TempDir()))
	for i, n := range s {
		n.Name = fmt.Sprint("server-", i+1)
	}
	b := visit(t, s[0].Start(), "/")
	b.see("refused", "1 of 3 servers alive", "No leader", s[2].IP.String())
	b.until("location.pathname === '/ui/' && document.querySelectorAll('.server.missing').length === 2")

	s[1].Start()
	var client *harness.Node
	for i := range 4 {
		client = c.Client(fmt.Sprintf("prod-muster-client-%02d", i), s, "ui = true")
		client.Launch()
	}
	b.see("Waiting for quorum", "2 of 3 servers alive", "quorum_short", "start 1 more", "2 servers and 4 clients alive")
	b.until("new Set([...document.querySelectorAll('.client text')].map(e => e.textContent)).size === 4")
	b.inspect("forming")

	s[2].Start()
	b.see("Joined", "3 of 3 servers alive", "Ready")
	b.until("document.querySelectorAll('.server.leader').length === 1 && !document.querySelector('.server.missing')")
	b.see("can lose 1 server", "That is routine", "Heaviest callers", "In the last")
	b.until(`document.querySelector('.panels tbody').innerText.match(/healthy\s+(leader|voter)\s+\d\S+\s+\d+ entr\w+\s+(ok|nearly full)/g).length === 3`)
	b.see("up to date as of", "Last saved")
	b.inspect("formed")
	b.until("(scrollTo(0, 1e4), true)")
	b.inspect("panels")
	s[0].Put("kept", "through the outage")
	b.until("(document.querySelector('a.client').focus(), document.activeElement.matches('a.client'))")
	b.key("Enter")
	b.until("document.querySelector('h1').textContent === 'prod-muster-client-00'")

	harness.Eventually(t, "server-2 to lead", func() error {
		s[0].TryCLI("operator", "raft", "transfer-leader", "-id", "server-2")
		return harness.Expect(client.Join()["leader"] == "server-2", "the client has %v", client.Join())
	})
	b.moveTo(client, "/ui/")
	b.see("server-2 is the leader", "reached")
	s[1].Kill()
	b.see("one more failure stops writes", "Joined, but at risk", "At risk", "server-2 is out of reach", "server-2, which answered when last dialled", "cannot lose a server")
	b.until(`/server-[13] is the leader[^]*server-2 is the leader/.test(document.querySelector('.timeline').innerText)`)
	b.inspect("at-risk")

	// The note must be there in the very update that changes the header.
	b.moveTo(s[0], "/ui/#/nodes")
	b.see("7 nodes", "At risk")
	b.until(`(new MutationObserver(() => { if (pulse.innerText === 'No leader') window.noted ??= main.innerText.includes('There is no leader'); })
		.observe(pulse, {subtree: true, childList: true, characterData: true}), true)`)
	s[2].Kill()
	b.until("window.noted")
	b.inspect("stale")
	b.press("Key/Value")
	b.press("kept")
	b.see("There is no leader")
	b.until("document.querySelector('#value').value === 'through the outage'")
	b.press("Cluster")
	b.see("quorum_lost")
	b.seeNo("lose a server")
	b.inspect("lost")

	s[0].Kill()
	b.see("The agent is not answering", "quorum_lost")
	b.inspect("gone")
	s[0].Start()
	b.seeNo("The agent is not answering")
}

func TestRecoveryTokenWithNoLeader(t *testing.T) {
	t.Parallel()
	s := harness.New(t).Servers(3, "ui = true", `acl { enabled = true, default_policy = "deny", tokens { agent_recovery = "break-the-glass" } }`)
	b := visit(t, s[0].Start(), "/ui/")
	b.see("recovery token")
	b.inspect("locked-out")
	b.press("Sign in")
	b.fill("#token", "an-ordinary-token")
	b.key("Enter")
	b.until("document.querySelector('#login-error').textContent.includes('cannot be checked')")
	b.fill("#token", "break-the-glass")
	b.key("Enter")
	b.see("refused", "1 of 3 servers alive", "1 server and 0 clients alive")
}

func TestTwoDatacenters(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	far := c.Server("far", 1, `datacenter = "dc2"`)
	near := c.Server("near", 1, "ui = true", "retry_join_wan = "+harness.List(far.IP.String()))
	harness.StartReady(far, near)
	far.Put("only-far", "1")
	b := visit(t, near, "/ui/")
	b.press("WAN")
	b.see("far.dc2", far.Addr(8302))
	b.inspect("wan")

	b.open("/ui/dc1/kv")
	b.see("There are no keys here")
	b.until("(e => (e.focus(), e.length === 2))(document.querySelector('#datacenter'))")
	b.key("ArrowDown")
	b.press("only-far")
	b.until("document.querySelector('#value').value === '1'")
	b.fill("#value", "2")
	b.press("Save")
	b.see("Saved")
	if here, there := near.Value("only-far"), far.Value("only-far"); here != "" || there != "2" {
		t.Errorf("dc1 has %q, and dc2 has %q", here, there)
	}
}

// The catalog's nodes are real. The gossip members are made up by a proxy.
func TestThousandNodesByKeyboard(t *testing.T) {
	t.Parallel()
	n := single(t)
	client := n.API()
	members, err := client.Agent().Members(false)
	must(t, err)
	var ops api.TxnOps
	for i := range 1000 {
		name, ip := fmt.Sprint("node-", i), fmt.Sprintf("127.1.%d.%d", i/250, i%250+1)
		members = append(members, &api.AgentMember{Name: name, Addr: ip, Port: 8301, Tags: map[string]string{"role": "node"}, Status: 1 + 3*(i%400/399)})
		ops = append(ops,
			&api.TxnOp{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: name, Address: ip, Meta: map[string]string{"rack": fmt.Sprint("r", i%12)}}}},
			&api.TxnOp{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: api.HealthCheck{Node: name, CheckID: "disk", Name: "Disk", Status: "passing"}}})
		if len(ops) == 50 {
			ok, reply, _, err := client.Txn().Txn(ops, nil)
			if ops = nil; !ok {
				t.Fatal(reply, err)
			}
		}
	}
	b, mux := visitThroughProxy(t, n)
	mux.HandleFunc("/v1/agent/members", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(members) })
	b.open("/")
	b.see("998 clients alive", "2 failed: node-399, node-799")
	b.inspect("thousand")
	for _, stop := range []string{"Skip to content", "Muster", "Cluster", "Services", "Nodes"} {
		b.key("Tab")
		b.until("document.activeElement.textContent === %s", stop)
	}
	b.key("Enter")
	b.see("1,001 nodes", "1–50")
	b.until("document.querySelectorAll('tbody tr').length === 50")
	b.press("Next")
	b.see("51–100", "node-99")
	b.key("/")
	b.write("node-77")
	b.see("11 of 1,001 nodes")
	b.key("Tab")
	b.key("Tab")
	b.key("Tab")
	b.until("document.activeElement.textContent === 'node-770'")

	// The failing node moves to the top, and takes the focus along.
	_, err = client.Catalog().Register(&api.CatalogRegistration{
		Node: "node-770", SkipNodeUpdate: true, Check: &api.AgentCheck{CheckID: "disk", Name: "Disk", Status: "critical", Output: "98% full"},
	}, nil)
	must(t, err)
	b.until("document.querySelector('tbody tr').innerText.includes('1 critical') && document.querySelector('tbody a') === document.activeElement")
	b.inspect("nodes")
	b.key("Enter")
	b.see("98% full")

	for range 4 {
		b.press("Services")
		b.see("consul")
		b.holds(1)
		b.press("Key/Value")
		b.holds(2)
	}
	b.until("(Object.defineProperty(document, 'hidden', {value: true, configurable: true}), document.dispatchEvent(new Event('visibilitychange')))")
	b.holds(0)
	n.Put("while-hidden", "")
	b.until("(delete document.hidden, document.dispatchEvent(new Event('visibilitychange')))")
	b.see("while-hidden")

	b.press("Theme: auto")
	b.press("Theme: light")
	b.reload()
	b.see("Theme: dark")
	b.until("getComputedStyle(document.body).backgroundColor === 'rgb(15, 18, 24)'")
}
