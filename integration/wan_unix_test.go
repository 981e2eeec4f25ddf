//go:build unix

package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/pki"
)

// wanTLS returns a function that makes the TLS block of a datacenter's servers, all under one CA.
func wanTLS(t *testing.T) func(dc string) string {
	dir, expiry := t.TempDir(), time.Now().Add(24*time.Hour)
	ca, err := pki.NewCA(pki.CAOptions{Name: "test", NotAfter: expiry})
	if err != nil {
		t.Fatal(err)
	}
	write := func(name, pem string) string { return harness.WriteFile(t, filepath.Join(dir, name), pem) }
	return func(dc string) string {
		pair, err := ca.Issue(pki.Leaf{Name: dc, DNSNames: []string{"server." + dc + ".consul"}, NotAfter: expiry})
		if err != nil {
			t.Fatal(err)
		}
		return fmt.Sprintf(`tls { internal_rpc { ca_file = %q, cert_file = %q, key_file = %q, verify_incoming = true, verify_outgoing = true, verify_server_hostname = true } }`,
			write("ca.pem", ca.Cert), write(dc+".pem", pair.Cert), write(dc+"-key.pem", pair.Key))
	}
}

func wanIn(dc string) string { return fmt.Sprintf("datacenter = %q", dc) }

func wanRetry(nodes ...*harness.Node) string {
	return "retry_join_wan = " + harness.List(harness.Addrs(nodes...)...)
}

// wanWait waits until retry_join_wan has the state and the reason.
func wanWait(n *harness.Node, state, reason string) (section harness.Section) {
	n.T.Helper()
	harness.Eventually(n.T, n.Name+": retry_join_wan to be "+state+" "+reason, func() error {
		info, err := n.TryInfo()
		if section = info["retry_join_wan"]; err == nil && (section["state"] != state || section["reason"] != reason) {
			return fmt.Errorf("it has %q", section)
		}
		return err
	})
	return section
}

func wanWaitMembers(count int, nodes ...*harness.Node) {
	for _, n := range nodes {
		n.T.Helper()
		harness.Eventually(n.T, n.Name+": the WAN pool", func() error {
			members, err := harness.Get[[]api.AgentMember](n, "/v1/agent/members?wan&filter=Status==1")
			if err == nil && len(members) != count {
				return fmt.Errorf("it has %v", members)
			}
			return err
		})
	}
}

func wanRegister(n *harness.Node, dc, lan, wan string) {
	n.T.Helper()
	secureWait(n, "PUT", "/v1/catalog/register?dc="+dc,
		fmt.Sprintf(`{"Node":"db-1","Address":%q,"TaggedAddresses":{"wan":%q},"Service":{"Service":"db"}}`, lan, wan), 200, "")
}

func TestDatacentersFederateWithEverythingOn(t *testing.T) {
	t.Parallel()
	c, tls := harness.New(t), wanTLS(t)
	common := []string{`encrypt = "` + secureKey + `"`, `primary_datacenter = "east"`, "translate_wan_addrs = true", secureACL,
		`acl { tokens { replication = "` + secureRoot + `", dns = "` + secureRoot + `" } }`}
	east := c.Server("s1", 1, append([]string{wanIn("east"), tls("east")}, common...)...)
	west := c.Servers(3, append([]string{wanIn("west"), tls("west")}, common...)...)
	client := c.Client("c1", west, west[0].HCL[2:]...)
	// One server joins, and brings the others of its datacenter.
	west[0].HCL = append(west[0].HCL, wanRetry(east))
	all := append([]*harness.Node{east, client}, west...)
	for _, n := range all {
		n.Token = secureRoot
	}
	harness.StartReady(all...)
	wanWaitMembers(4, east, west[0], west[1], west[2])
	wanWait(west[0], "joined", "")
	harness.Contains(t, east.CLI("members", "-wan"), "s1.east", "s1.west", "s3.west", west[2].Addr(8302))
	harness.Contains(t, east.CLI("info"), "serf_wan:")
	secureWait(client, "GET", "/v1/catalog/datacenters", "", 200, `["west","east"]`)
	secureWait(client, "GET", "/v1/kv/k?dc=north", "", 500, "No path to datacenter")

	// Writes, reads and blocking reads go to the datacenter named, and to no other.
	client.Put("k?dc=east", "one")
	index := secureWait(client, "GET", "/v1/kv/k?dc=east&raw", "", 200, "one").Header.Get("X-Consul-Index")
	_, woken := secureOpen(client, "/v1/kv/k?dc=east&wait=10m&index="+index)
	backup := filepath.Join(c.Dir, "east.snap")
	client.CLI("snapshot", "save", "-datacenter=east", backup)
	east.Put("k", "two")
	if status := <-woken; status != http.StatusOK {
		t.Errorf("the blocking read ended with %d", status)
	}
	client.CLI("snapshot", "restore", "-datacenter=east", backup)
	if there, here := east.Value("k"), client.Value("k"); there != "one" || here != "" {
		t.Errorf("after the restore, east has %q and west %q", there, here)
	}

	wanRegister(client, "east", "10.0.0.1", "192.0.2.1")
	secureWaitDNS(east, "db.service.consul", "10.0.0.1")
	secureWaitDNS(client, "db.service.east.consul", "192.0.2.1")
	secureWaitDNS(client, "db-1.node.east.consul", "192.0.2.1")
	secureWaitDNS(client, "db.service.consul")
	secureWait(client, "GET", "/v1/health/service/db?dc=east", "", 200, `"Address":"192.0.2.1"`)
	secureWait(client, "POST", "/v1/query", `{"Name":"db","Service":{"Service":"db","Failover":{"NearestN":1}}}`, 200, "")
	secureWait(client, "GET", "/v1/query/db/execute", "", 200, `"Datacenter":"east","Failovers":1`)
	secureWaitDNS(client, "db.query.consul", "192.0.2.1")

	for _, step := range [][]string{{"-install", secureOtherKey}, {"-use", secureOtherKey}, {"-remove", secureKey}} {
		client.CLI(append([]string{"keyring"}, step...)...)
	}
	rings, err := harness.Get[[]api.KeyringResponse](east, "/v1/operator/keyring")
	if err != nil || len(rings) != 3 {
		t.Fatalf("want the WAN pool and two LAN pools: %+v, %v", rings, err)
	}
	for _, ring := range rings {
		if len(ring.Keys) != 1 || ring.Keys[secureOtherKey] != ring.NumNodes {
			t.Errorf("the rotation missed %+v", ring)
		}
	}

	// ACLs written in the secondary go to the primary, and come back.
	kept, revoked := secureToken(t, client, "kept", `key_prefix "" { policy = "write" }`), secureToken(t, east, "revoked", `key_prefix "" { policy = "write" }`)
	secureAs(east, kept.SecretID).Put("acl", "1")
	secureAs(client, revoked.SecretID).Put("acl", "1")
	east.CLI("acl", "token", "delete", "-id", revoked.AccessorID)
	secureWait(secureAs(client, revoked.SecretID), "GET", "/v1/kv/acl", "", 403, "ACL not found")

	east.Kill()
	secureWait(client, "PUT", "/v1/acl/policy", `{"Name":"late"}`, 500, "east")
	harness.Contains(t, client.TryCLI("keyring", "-install", secureOtherKey).Stderr, "east: Remote DC", "made in the other pools")
	harness.Contains(t, client.CLI("keyring", "-list", "-local-only"), secureOtherKey)
	secureWait(client, "GET", "/v1/acl/replication", "", 200, "Remote DC has no server")
	local, _, err := client.API().ACL().TokenCreate(&api.ACLToken{Local: true, Policies: kept.Policies}, nil)
	if err != nil {
		t.Fatal(err)
	}
	leader, _ := harness.Leader(west...)
	leader.Stop()
	leader.Start()
	secureAs(client, kept.SecretID).Put("acl", "2")
	secureAs(client, local.SecretID).Put("acl", "3")

	// The primary returns with the old key in its config, and no retry_join_wan of its own.
	east.Start()
	secureWait(client, "GET", "/v1/kv/k?dc=east&raw", "", 200, "one")
	secureAs(client, secureToken(t, east, "later", `key_prefix "" { policy = "write" }`).SecretID).Put("acl", "4")
}

func TestLosingADatacenterStallsNothingElsewhere(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	home, near, far := c.Server("s1", 1, wanIn("home")), c.Server("s1", 1, wanIn("near")), c.Server("s1", 1, wanIn("far"))
	client := c.Client("c1", []*harness.Node{home}, wanIn("home"))
	harness.StartReady(home, near, far, client)
	home.CLI("join", "-wan", near.IP.String(), far.IP.String())
	wanWaitMembers(3, home, near, far)
	wanRegister(client, "near", "192.0.2.1", "192.0.2.1")
	wanRegister(client, "far", "192.0.2.2", "192.0.2.2")
	secureWait(client, "POST", "/v1/query", `{"Name":"db","Service":{"Service":"db","Failover":{"Datacenters":["near","far"]}}}`, 200, "")
	secureWaitDNS(client, "db.query.consul", "192.0.2.1")

	unaffected := func() {
		t.Helper()
		for _, path := range []string{"/v1/kv/k", "/v1/kv/k?dc=far"} {
			if r := client.HTTP("PUT", path, "v"); r.Status != http.StatusOK {
				t.Errorf("PUT %s: %d %s", path, r.Status, r.Body)
			}
		}
	}
	near.Signal(syscall.SIGSTOP)
	var stuck []<-chan int
	for i := range 50 {
		_, status := secureOpen(client, fmt.Sprintf("/v1/kv/k%d?dc=near", i))
		stuck = append(stuck, status)
	}
	unaffected()
	for _, status := range stuck {
		if got := <-status; got != http.StatusInternalServerError {
			t.Fatalf("a read from the suspended datacenter ended with %d", got)
		}
	}
	// These words mean that no server was tried, so nothing was waited for.
	secureWait(client, "GET", "/v1/kv/k?dc=near", "", 500, "none of them answers")
	secureWaitDNS(client, "db.query.consul", "192.0.2.2")
	unaffected()
	near.Signal(syscall.SIGCONT)
	secureWaitDNS(client, "db.query.consul", "192.0.2.1")

	near.Kill()
	secureWait(client, "PUT", "/v1/kv/k?dc=near", "v", 500, "Remote DC has no server currently reachable (near)")
	secureWaitDNS(client, "db.query.consul", "192.0.2.2")
	unaffected()
	client.WaitJoin("state", "joined", "reason", "")
	near.Start()
	client.Put("k?dc=near", "back")

	far.CLI("leave")
	secureWait(client, "GET", "/v1/catalog/datacenters", "", 200, `["home","near"]`)
}

func TestRetryJoinWANSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	c, tls := harness.New(t), wanTLS(t)
	key := func(key string) string { return `encrypt = "` + key + `"` }
	east := c.Server("s1", 1, wanIn("east"), key(secureOtherKey), tls("east"))
	west := c.Server("s1", 1, wanIn("west"), key(secureKey), tls("west"), wanRetry(east))
	harness.StartReady(west)
	harness.Contains(t, wanWait(west, "searching", "refused")["source_1"], east.Addr(8302))
	east.Start()
	wanWait(west, "searching", "key_mismatch")

	east.Kill()
	east.HCL = append(east.HCL, key(secureKey), tls("elsewhere"))
	east.Start()
	harness.Contains(t, wanWait(west, "joined", "tls_failed")["detail"], "s1.east", "wrong name")
	east.HCL = append(east.HCL, tls("east"))
	east.WriteConfig()
	east.CLI("reload")
	wanWait(west, "joined", "")
	west.Put("k?dc=east", "v")

	// The LAN port, a WAN address with no server port behind it, and a second cluster under a name that is taken.
	hidden := c.Server("s1", 1, wanIn("north"), key(secureKey), tls("north"), fmt.Sprintf("serf_wan = %q\nadvertise_addr_wan = %[1]q", c.NextIP()), wanRetry(west)).Start()
	harness.Contains(t, wanWait(west, "joined", "rpc_unreachable")["detail"], "s1.north")
	hidden.CLI("leave")
	lost := c.Server("s1", 1, wanIn("south"), key(secureKey), tls("south"), fmt.Sprintf("retry_join_wan = [%q]", east.Addr(8301))).Start()
	twin := c.Server("s9", 1, wanIn("east"), key(secureKey), tls("east"), wanRetry(west)).Start()
	wanWait(lost, "searching", "wrong_port")
	for _, n := range []*harness.Node{twin, west} {
		harness.Contains(t, wanWait(n, "joined", "other_cluster")["detail"], "s1.east", "s9.east")
	}
	secureWait(west, "GET", "/v1/kv/k?dc=east", "", 500, "two clusters call themselves datacenter east")
	twin.Kill()
	secureWait(west, "GET", "/v1/kv/k?dc=east&raw", "", 200, "v")
}
