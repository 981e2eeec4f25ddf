package closed

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

func primaryKey(t *testing.T, n *harness.Node, members int) (key string) {
	t.Helper()
	harness.Eventually(t, "one key on every member", func() error {
		rings, err := harness.Get[[]api.KeyringResponse](n, "/v1/operator/keyring?local-only")
		if err != nil {
			return err
		}
		for key = range rings[0].Keys {
			break
		}
		return harness.Expect(len(rings[0].Keys) == 1 && rings[0].Keys[key] == members, "they have %+v", rings)
	})
	return key
}

func TestRotationsStrandNobody(t *testing.T) {
	t.Parallel()
	c := form(t, 3)
	s1, s3 := c.servers[0], c.servers[2]
	s1.WaitVoters(c.servers...)
	token := c.joinToken("-uses=3")
	running, asleep := c.bearer("running", token).Start(), c.bearer("asleep", token).Start()
	c.admitted(running)
	c.admitted(asleep)

	old, next := primaryKey(t, s1, 5), cli(t, "keygen")
	asleep.Kill()
	s3.Kill()
	rotate(t, s1, old, next)
	give(asleep, "muster-join-USELESS")
	// Raft reaches it before it has dialled anyone.
	s3.RetryJoin = []string{"exec=sh -c 'sleep 2; echo " + s1.IP.String() + "'"}
	fromOldImage := c.bearer("new", token)
	harness.StartReady(s3, asleep, fromOldImage)
	if got := primaryKey(t, s1, 6); got != next {
		t.Error("the old key came back")
	}
	s3.RetryJoin = s1.RetryJoin
	give(fromOldImage, "muster-join-USELESS")
	// A follower hears of the revocation a moment after its caller does.
	_, followers := harness.Leader(c.servers...)
	followers[0].HTTP("DELETE", "/v1/operator/admission/new", "")
	reply, err := followers[0].TryHTTP("POST", "/v1/operator/keyring", `{"Key":"`+old+`"}`)
	harness.Contains(t, fmt.Sprintf("%s %v", reply.Body, err), "has been revoked")
	harness.Contains(t, s1.TryCLI("keyring", "-install", old).Output(), "has been revoked")
	fromOldImage.Stop()
	asleep.Stop()
	s1.WaitVoters(c.servers...)

	// The running client has only the old pin throughout.
	second := newSecret(t)
	was, is := readFile(t, c.file), readFile(t, second.file)
	for step, secrets := range []string{was + is, is + was, is} {
		harness.WriteFile(t, c.file, secrets)
		for _, s := range c.servers {
			s.Stop()
			if step > 0 {
				s.Token = second.token
			}
			harness.StartReady(s)
		}
		if step == 0 {
			// A restart stands in for the minute that it may take to ask.
			ca := strings.ReplaceAll(cli(t, "secret", "ca", second.file), "\n", `\n`)
			running.Kill()
			running.Start()
			harness.Eventually(t, "the new CA", func() error {
				return harness.Expect(strings.Contains(readFile(t, filepath.Join(running.DataDir, "auto-config", "state.json")), ca), "not yet")
			})
		}
	}
	harness.Eventually(t, "the old management token to be refused", func() error {
		r, err := running.TryHTTP("PUT", "/v1/kv/a", "")
		return harness.Expect(r.Status == 403, "%d %s %v", r.Status, r.Body, err)
	})
	running.Token = second.token
	running.Put("after", "rotation")
}

// Its own state may be older than a revocation, as it is after every restart.
func TestAServerWithNoLeaderInstallsNoKey(t *testing.T) {
	t.Parallel()
	c := form(t, 3)
	leader, followers := harness.Leader(c.servers...)
	leader.WaitVoters(c.servers...)
	for _, f := range followers {
		f.Kill()
	}
	harness.Eventually(t, "no leader", func() error {
		addr, err := harness.Get[string](leader, "/v1/status/leader")
		return harness.Expect(err == nil && addr == "", "%q, %v", addr, err)
	})
	harness.Contains(t, leader.TryCLI("keyring", "-install", cli(t, "keygen")).Output(), "whether a revoked node")
}

func TestClientsFollowAClusterThatIsRebuiltFromItsSecret(t *testing.T) {
	t.Parallel()
	c := form(t, 1)
	server, client := c.servers[0], c.bearer("c1", c.joinToken()).Start()
	c.admitted(client)
	server.Kill()
	server.Wipe()
	harness.StartReady(server)
	refused(client, "attest_refused", "no such join token")
	give(client, c.joinToken())
	c.admitted(client)

	stranger := c.Server("s2", 0)
	stranger.RetryJoin, stranger.Args = harness.Addrs(server), []string{"-cluster-secret-file=" + newSecret(t).file}
	refused(stranger.Start(), "key_mismatch", "another cluster secret")
}

func TestARunningClusterIsClosedInSteps(t *testing.T) {
	t.Parallel()
	c := &cluster{Cluster: harness.New(t), secret: newSecret(t)}
	var client *harness.Node
	c.servers, client = c.Form(1, brisk, `encrypt = "`+cli(t, "keygen")+`"`)
	server, open := c.servers[0], c.servers[0].HCL
	server.Token, server.Args = c.token, []string{"-cluster-secret-file=" + c.file}
	restart := func(hcl string) {
		server.Kill()
		server.HCL = append(open[:len(open):len(open)], hcl)
		harness.StartReady(server)
		client.Put("key", hcl)
	}
	restart(`acl { default_policy = "allow" }
		tls { internal_rpc { verify_incoming = false, verify_outgoing = false, verify_server_hostname = false } }`)
	client.Kill()
	client.HCL, client.Token = c.client("unused", `intro_token = "`+c.joinToken()+`"`).HCL, c.token
	c.admitted(client.Start())
	restart(`acl { default_policy = "allow" }
		tls { internal_rpc { verify_incoming = false } }`)
	restart("")
	// A new server has the key of the config, which has been rotated away.
	rotate(t, server, primaryKey(t, server, 2), cli(t, "keygen"))
	late := c.Node("s2", append([]string{"server = true"}, open[2:]...)...)
	late.RetryJoin, late.Args = harness.Addrs(server), server.Args
	harness.StartReady(late)

	client.Token = ""
	harness.Eventually(t, "the client to deny by default", func() error {
		return harness.Expect(client.HTTP("GET", "/v1/agent/self", "").Status == 403, "it answers")
	})
}

func TestARemovedKeyStaysRemovedWhenNoServerLeads(t *testing.T) {
	t.Parallel()
	c := form(t, 3)
	s1, s2, s3 := c.servers[0], c.servers[1], c.servers[2]
	s1.WaitVoters(c.servers...)
	old, next := primaryKey(t, s1, 3), cli(t, "keygen")
	s3.Kill()
	rotate(t, s1, old, next)
	s1.Stop()
	s2.Stop()
	harness.StartReady(s3, s1)
	if primaryKey(t, s3, 2) != next {
		t.Error("the old key came back")
	}

	other := c.Server("far", 1, brisk, fmt.Sprintf("datacenter = \"dc2\"\nprimary_datacenter = \"dc1\"\ncluster_secret_file = %q\nretry_join_wan = [%q]", c.file, s1.IP))
	other.Token = c.token
	other.Start()
	harness.Eventually(t, "a new datacenter to federate", func() error {
		r, err := other.TryHTTP("PUT", "/v1/kv/a", "")
		return harness.Expect(r.Status == 200, "%d %s %v", r.Status, r.Body, err)
	})
}

// rotate repeats each step until the members that are down have been found to be.
func rotate(t *testing.T, via *harness.Node, old, next string) {
	t.Helper()
	for _, step := range [][]string{{"-install", next}, {"-use", next}, {"-remove", old}} {
		harness.Eventually(t, step[0], func() error {
			r := via.TryCLI(append([]string{"keyring"}, step...)...)
			return harness.Expect(r.Code == 0, "%s", r.Output())
		})
	}
}

func TestTheGossipKeyAloneTakesNoNodesPlace(t *testing.T) {
	t.Parallel()
	c := form(t, 1)
	server, client := c.servers[0], c.bearer("db", c.joinToken()).Start()
	c.admitted(client)
	key, id := primaryKey(t, server, 2), strings.TrimSpace(readFile(t, filepath.Join(client.DataDir, "node-id")))
	client.Kill()
	impostor := c.Client("db", c.servers, brisk, fmt.Sprintf("encrypt = %q\nnode_id = %q", key, id)).Start()
	c.Client("posing", c.servers, brisk, fmt.Sprintf("encrypt = %q\nserver = true", key)).Start()
	harness.Eventually(t, "both to gossip", func() error {
		members := server.CLI("members")
		return harness.Expect(strings.Contains(members, impostor.Addr(8301)) && strings.Contains(members, "posing"), "they are %s", members)
	})
	c.admitted(c.bearer("witness", c.joinToken()).Start())
	if nodes := server.HTTP("GET", "/v1/catalog/nodes", "").Body; strings.Contains(nodes, impostor.IP.String()) || strings.Contains(nodes, "posing") {
		t.Errorf("the catalog has %s", nodes)
	}
	harness.Contains(t, server.HTTP("GET", "/v1/health/node/db", "").Body, `"critical"`)

	// The node itself may move.
	impostor.Kill()
	client.IP = c.NextIP()
	c.admitted(client.Start())
	harness.Eventually(t, "the node to be healthy", func() error {
		return harness.Expect(strings.Contains(server.HTTP("GET", "/v1/health/node/db", "").Body, `"passing"`), "it is not")
	})
}
