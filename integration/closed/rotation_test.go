package closed

import (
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
	for _, step := range [][]string{{"-install", next}, {"-use", next}, {"-remove", old}} {
		harness.Eventually(t, step[0], func() error {
			r := s1.TryCLI(append([]string{"keyring"}, step...)...)
			return harness.Expect(r.Code == 0, "%s", r.Output())
		})
	}
	give(asleep, "muster-join-USELESS")
	fromOldImage := c.bearer("new", token)
	harness.StartReady(s3, asleep, fromOldImage)
	if got := primaryKey(t, s1, 6); got != next {
		t.Error("the old key came back")
	}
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
			before := readFile(t, filepath.Join(running.DataDir, "auto-config", "state.json"))
			running.Kill()
			running.Start()
			harness.Eventually(t, "the new CA", func() error {
				return harness.Expect(strings.Count(readFile(t, filepath.Join(running.DataDir, "auto-config", "state.json")), "BEGIN CERT") > strings.Count(before, "BEGIN CERT"), "not yet")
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
	first, next := primaryKey(t, server, 2), cli(t, "keygen")
	for _, step := range [][]string{{"-install", next}, {"-use", next}, {"-remove", first}} {
		server.CLI(append([]string{"keyring"}, step...)...)
	}
	late := c.Node("s2", append([]string{"server = true"}, open[2:]...)...)
	late.RetryJoin, late.Args = harness.Addrs(server), server.Args
	harness.StartReady(late)

	client.Token = ""
	harness.Eventually(t, "the client to deny by default", func() error {
		return harness.Expect(client.HTTP("GET", "/v1/agent/self", "").Status == 403, "it answers")
	})
}
