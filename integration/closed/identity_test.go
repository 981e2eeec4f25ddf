package closed

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/awsproof/stsmock"
	"example.com/muster/internal/jwtmock"
)

func awsMethod(sts *stsmock.Server, role stsmock.Principal, bindName string) string {
	return fmt.Sprintf(`acl {
		auth_method {
			name = "ec2"
			type = "aws-iam"
			config {
				BoundIAMPrincipalARNs = [%q]
				STSEndpoint = %q
				server_id_header_value = "muster"
			}
			binding_rule {
				bind_type = "join"
				bind_name = %q
			}
		}
	}`, role.ARN(), sts.URL, bindName)
}

func instance(account, id string) stsmock.Principal {
	return stsmock.Principal{Account: account, Role: "muster-client", Session: id}
}

const ourAccount = "111122223333"

func (c *cluster) ec2(name string, sts *stsmock.Server, who stsmock.Principal) *harness.Node {
	n := c.client(name, `auth_method = "ec2"`)
	n.Env = sts.Add(who).Env()
	return n
}

func TestAnAWSRoleIsAllThatAClientNeeds(t *testing.T) {
	t.Parallel()
	sts := stsmock.New(t)
	c := form(t, 1, awsMethod(sts, instance(ourAccount, ""), "${session_name}"))
	server, client := c.servers[0], c.ec2("i-1", sts, instance(ourAccount, "i-1")).Start()
	c.admitted(client)
	harness.Contains(t, client.Join()["proof"], "AWS identity", `"ec2"`)
	harness.Contains(t, server.CLI("admission", "list"), "i-1", "ec2", ourAccount)
	harness.Contains(t, client.CLI("doctor"), "AWS identity")

	for _, n := range []*harness.Node{server, client} {
		stranger := *n
		stranger.Token = ""
		for _, route := range [][2]string{{"PUT", "/v1/kv/a"}, {"GET", "/v1/agent/self"}, {"PUT", "/v1/acl/bootstrap"}, {"PUT", "/v1/operator/join-token"}} {
			if r := stranger.HTTP(route[0], route[1], ""); r.Status != http.StatusForbidden {
				t.Errorf("%v on %s with no token: %d %s", route, n.Name, r.Status, r.Body)
			}
		}
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion("i-1.node.consul.", dns.TypeA), n.Addr(8600))
		if err != nil || len(reply.Answer) != 1 {
			t.Errorf("DNS on %s: %v, %v", n.Name, reply, err)
		}
	}
	own, first := *client, c.nodeTokens("i-1")[0]
	own.Token = first
	if r := own.HTTP("PUT", "/v1/catalog/register", `{"Node":"other","Address":"192.0.2.1"}`); r.Status != http.StatusForbidden {
		t.Errorf("the agent token may write another node: %d %s", r.Status, r.Body)
	}

	twin, thief, nobody := c.ec2("i-2", sts, instance("999999999999", "i-2")).Start(), c.ec2("i-9", sts, instance(ourAccount, "i-3")).Start(), c.client("i-4", `auth_method = "ec2"`)
	nobody.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	if section := refused(twin, "attest_refused", "AWS identity", "999999999999"); section["state"] != "attesting" {
		t.Errorf("the state is %q", section["state"])
	}
	refused(thief, "attest_refused", "i-9", "i-3")
	refused(nobody.Start(), "proof_unavailable", "AWS identity")
	// With the management token too, since the agent has nobody to check it with.
	for _, command := range []string{"info", "doctor"} {
		harness.Contains(t, twin.TryCLI(command).Stdout, "attest_refused", "999999999999")
	}
	for _, n := range []*harness.Node{twin, thief, nobody} {
		n.Kill()
	}
	if members := server.Members(); len(members) != 2 {
		t.Errorf("the members are %v", members)
	}

	// Neither kind of restart asks STS, although leaving deletes the token.
	client.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	client.Kill()
	c.admitted(client.Start())
	if got := c.nodeTokens("i-1"); got[0] != first {
		t.Error("a restart replaced a token that was good")
	}
	client.Stop()
	harness.Eventually(t, "the token to go with the node", func() error { return harness.Expect(len(c.nodeTokens("i-1")) == 0, "it is there") })
	c.admitted(client.Start())

	own.Token = c.nodeTokens("i-1")[0]
	server.CLI("admission", "revoke", "i-1")
	own.HTTP("GET", "/v1/catalog/nodes", "")
	refused(client, "proof_unavailable")
	if got := c.nodeTokens("i-1"); len(got) != 0 {
		t.Error("a revoked key got a token")
	}
	wantNoSecrets(t, []*harness.Node{server, client, twin}, c.token, first)
}

func TestAJWTAdmitsOneMachineUnderItsOwnName(t *testing.T) {
	t.Parallel()
	key := jwtmock.NewKey(t)
	method := func(rules string) string {
		return fmt.Sprintf(`acl { auth_method {
			name = "vms"
			type = "jwt"
			config {
				JWTValidationPubKeys = [%q]
				BoundAudiences = ["muster"]
				ClaimMappings { team = "team" }
			}
			%s
		} }`, key.PEM(), rules)
	}
	const web, db = `binding_rule { bind_type = "join", bind_name = "web-*", selector = "value.team == web" }`, `binding_rule { bind_type = "join", bind_name = "db" }`
	c := form(t, 1, method(web+"\n"+db))
	server := c.servers[0]
	token := func(subject, team, audience string) string {
		return key.Sign(jwtmock.Claims{"sub": subject, "team": team, "aud": audience})
	}
	good := token("a", "web", "muster")
	first := c.bearer("web-1", good, `auth_method = "vms"`).Start()
	c.admitted(first)

	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(token("b", "web", "muster"), ".")[1] + "."
	second := c.bearer("web-2", good, `auth_method = "vms"`).Start()
	refused(second, "attest_refused", `already admitted node "web-1"`)
	for _, bad := range [][2]string{{token("b", "web", "vault"), "audience"}, {unsigned, `"none"`}, {token("b", "ops", "muster"), "value.team == web"}, {"", "0 words"}} {
		give(second, bad[0])
		refused(second, map[bool]string{true: "proof_unavailable", false: "attest_refused"}[bad[0] == ""], bad[1])
	}
	second.Kill()
	second.Wipe()
	give(second, token("b", "web", "muster"))
	second.HCL = append(second.HCL, fmt.Sprintf("node_id = %q", strings.TrimSpace(readFile(t, filepath.Join(first.DataDir, "node-id")))))
	refused(second.Start(), "attest_refused", `belongs to "web-1"`)
	second.Kill()

	rival := c.bearer("web-1", token("b", "web", "muster"), `auth_method = "vms"`).Start()
	refused(rival, "attest_refused", "live member")
	first.Stop()
	refused(rival, "attest_refused", "held for another identity")
	server.CLI("admission", "revoke", "web-1")
	c.admitted(rival)

	// The config outranks the API, and a rule that leaves it is deleted.
	server.Kill()
	server.HCL[2] = method(web)
	harness.StartReady(server)
	server.CLI("acl", "auth-method", "delete", "-name=vms")
	harness.Eventually(t, "the configured rules alone", func() error {
		rules, err := harness.Get[[]struct{ BindName string }](server, "/v1/acl/binding-rules")
		return harness.Expect(fmt.Sprint(rules) == "[{web-*}]", "they are %v: %v", rules, err)
	})
	server.Kill()
	server.HCL[2] = strings.Replace(awsMethod(stsmock.New(t), instance(ourAccount, ""), "*"), `"ec2"`, `"vms"`, 1)
	harness.StartReady(server)
	harness.Eventually(t, "the method's new type", func() error {
		return harness.Expect(strings.Contains(server.HTTP("GET", "/v1/acl/auth-methods", "").Body, "aws-iam"), "it has the old")
	})
	wantNoSecrets(t, []*harness.Node{server, first, second, rival}, good)
}

func TestConsulsAutoConfigWorksWithYourOwnCA(t *testing.T) {
	t.Parallel()
	c, key := &cluster{Cluster: harness.New(t)}, jwtmock.NewKey(t)
	if r := harness.Exec(t, nil, "sh", "-c", `cd "$1" && "$0" tls ca create && "$0" tls cert create -server`, harness.Binary(t), c.Dir); r.Code != 0 {
		t.Fatal(r.Output())
	}
	ca := filepath.Join(c.Dir, "consul-agent-ca.pem")
	c.token, c.pin = "0a0d1700-0000-4000-8000-000000000001", cli(t, "secret", "pin", ca)
	c.servers = c.Servers(1, fmt.Sprintf(`
		ca_file = %q
		cert_file = "%[2]s/dc1-server-consul-0.pem"
		key_file = "%[2]s/dc1-server-consul-0-key.pem"
		verify_incoming = true
		verify_outgoing = true
		verify_server_hostname = true
		encrypt = %q
		acl { enabled = true, default_policy = "deny", tokens { initial_management = %q } }
		auto_config { authorization {
			enabled = true
			static {
				jwt_validation_pub_keys = [%q]
				bound_audiences = ["consul"]
				claim_mappings { "/consul/hostname" = "node_name" }
				claim_assertions = ["value.node_name == \"${node}\""]
			}
		} }`, ca, c.Dir, cli(t, "keygen"), c.token, key.PEM()))
	server := c.servers[0]
	server.Token = c.token
	harness.StartReady(server)
	token := func(node string) string {
		return key.Sign(jwtmock.Claims{"aud": "consul", "consul": jwtmock.Claims{"hostname": node}})
	}
	client := c.Node("c1", fmt.Sprintf(`ca_file = %q
		verify_outgoing = true
		ports { https = 8501 }
		auto_config { enabled = true, server_addresses = [%q], dns_sans = ["c1.example"] }`, ca, server.IP))
	client.Token, client.Env = c.token, []string{"CONSUL_INTRO_TOKEN=" + token("c1")}
	c.admitted(client.Start())
	client.CLI("members", "-http-addr=https://"+client.Addr(8501), "-ca-file="+filepath.Join(client.DataDir, "auto-config", "ca.pem"), "-tls-server-name=c1.example")
	client.CLI("doctor")
	client.Kill()
	c.admitted(client.Start())

	pinned := c.bearer("c2", token("c1")).Start()
	refused(pinned, "attest_refused", "Failed JWT claim assertion")
	give(pinned, token("c2"))
	c.admitted(pinned)
}

func TestAFalseServerIsShownNoProof(t *testing.T) {
	t.Parallel()
	impostor := form(t, 1)
	token := impostor.joinToken()
	ours := *impostor
	ours.pin = newSecret(t).pin
	client := ours.bearer("c1", token).Start()
	if section := refused(client, "server_untrusted", "shown no proof"); section["proof"] != "" || strings.Contains(fmt.Sprint(section), impostor.pin) {
		t.Errorf("it has %q", section)
	}
	offline := func() harness.Result { return harness.Run(t, nil, "doctor", "-config-dir="+client.ConfigDir()) }
	client.Kill()
	harness.Contains(t, offline().Stdout, "server_untrusted")

	client.HCL = impostor.client("c1", fmt.Sprintf("intro_token = %q", token)).HCL
	client.WriteConfig()
	if r := offline(); r.Code != 0 || !strings.Contains(r.Stdout, "ready to send: the join token") {
		t.Errorf("with the right pin, the doctor says:\n%s", r.Output())
	}
	client.HCL = append(client.HCL, `datacenter = "dc2"`)
	refused(client.Start(), "wrong_datacenter", `"dc1"`)
	if tokens, err := harness.Get[[]struct{ UsesLeft int }](impostor.servers[0], "/v1/operator/join-tokens"); err != nil || tokens[0].UsesLeft != 1 {
		t.Errorf("the token was used: %v, %v", tokens, err)
	}
}

func TestAServersSecretsStayWithIt(t *testing.T) {
	t.Parallel()
	c := declare(t, 1)
	server, secret := c.servers[0], strings.TrimSpace(readFile(t, c.file))
	server.HCL = append(server.HCL[:len(server.HCL)-1], "enable_local_script_checks = true", `check { name = "env", args = ["env"], interval = "1s" }`)
	server.Env = []string{"MUSTER_CLUSTER_SECRET=" + secret}
	harness.StartReady(server)
	server.CLI("acl", "set-agent-token", "dns", c.token)
	client := c.bearer("c1", c.joinToken()).Start()
	c.admitted(client)
	if strings.Contains(readFile(t, filepath.Join(client.DataDir, "auto-config", "state.json")), c.token) {
		t.Error("a token that was set on the server reached a client")
	}
	harness.Eventually(t, "the script's output", func() error {
		output := server.HTTP("GET", "/v1/agent/checks", "").Body
		if strings.Contains(output, secret) {
			t.Fatal("a script inherits the secret")
		}
		return harness.Expect(strings.Contains(output, "HOME="), "it is %s", output)
	})
}

func TestOnlyAllowedNetworksGossip(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, inside, outside := c.Server("s1", 1), c.Node("in"), c.Node("out")
	server.Args = []string{fmt.Sprintf("-serf-lan-allowed-cidrs=%s/32,%s/32", server.IP, inside.IP)}
	inside.RetryJoin, outside.RetryJoin = harness.Addrs(server), harness.Addrs(server)
	harness.StartReady(server, inside)
	refused(outside.Start(), "address_not_allowed")
	harness.Contains(t, server.Join()["notice_1"], outside.IP.String(), "serf_lan_allowed_cidrs")

	// Nor does a member with no list bring it in.
	outside.CLI("join", inside.IP.String())
	late := c.Client("late", []*harness.Node{inside})
	late.IP = inside.IP
	late.HCL = []string{"ports { serf_lan = 9301, http = -1, dns = -1 }"}
	late.RetryJoin = []string{inside.Addr(8301)}
	late.Launch()
	harness.Eventually(t, "news that came after it", func() error { return harness.Expect(server.Members()["late"] == 1, "not yet") })
	if _, known := server.Members()["out"]; known {
		t.Error("the server took a member from outside its networks")
	}
}
