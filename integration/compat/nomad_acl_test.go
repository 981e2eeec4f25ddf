//go:build outside && linux

package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

const nomadIdentities = `
service_identity {
  aud = ["consul.io"]
  ttl = "1h"
}
task_identity {
  aud = ["consul.io"]
  ttl = "1h"
}`

func TestNomadsWorkloadsLogInAndGetOnlyWhatTheirRulesGive(t *testing.T) {
	t.Parallel()
	const root = "00c0ffee-0000-4000-8000-000000000001"
	c, deny := harness.New(t), `acl { enabled = true, default_policy = "deny", tokens { initial_management = "`+root+`" } }`
	server := c.Server("s1", 1, deny)
	agent := c.Client("c1", []*harness.Node{server}, deny)
	server.Token, agent.Token = root, root
	harness.StartReady(server, agent)
	token := func(args ...string) string {
		var made api.ACLToken
		must(t, json.Unmarshal([]byte(agent.CLI(append([]string{"acl", "token", "create", "-format", "json"}, args...)...)), &made))
		return made.SecretID
	}
	base := "http://" + agent.Addr(8500) + "/v1/"
	await := func(path string, parts ...string) {
		t.Helper()
		waitForURL(t, base+path+"&token="+root, parts...)
	}
	// The agent's token can write no service.
	agent.CLI("acl", "set-agent-token", "agent", token("-node-identity", "c1:dc1"))
	agent.Put("greeting", "hello")
	agent.Put("secret", "hunter2")

	home, own := newNomadHome(t, c), fmt.Sprintf("token = %q", token("-templated-policy", "builtin/nomad-client"))
	_, nomad := home.start("server", agent.Addr(8500), own+nomadIdentities, nomadServer)
	await("health/service/nomad?passing&tag=rpc", "4647")
	keys := strings.TrimSuffix(nomad, "v1/") + ".well-known/jwks.json"
	waitForURL(t, keys, `"kid"`)
	client, _ := home.start("client", agent.Addr(8500), own, nomadClient)
	setup := func(args ...string) {
		t.Helper()
		env := harness.Environ(t.TempDir(), "CONSUL_HTTP_ADDR="+agent.Addr(8500), "CONSUL_HTTP_TOKEN="+root)
		if r := harness.Exec(t, env, append([]string{home.binary, "setup", "consul", "-y", "-jwks-url", keys}, args...)...); r.Code != 0 {
			t.Fatal(r.Output())
		}
	}
	// The second run must recognise what the first made.
	setup()
	setup()
	if rules, _, err := agent.API().ACL().BindingRuleList("nomad-workloads", nil); len(rules) != 2 {
		t.Fatalf("there are %d rules (%v)", len(rules), err)
	}
	agent.CLI("acl", "policy", "update", "-name", "policy-nomad-tasks", "-rules",
		`key "greeting" { policy = "read" } service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`)

	waitForURL(t, nomad+"nodes", `"Status":"ready"`)
	runJob(t, nomad, "web")
	await("health/service/web?passing&tag=v1", `"Type":"http"`, `"Type":"ttl"`)
	harness.Contains(t, home.taskFile("rendered"), "hello 4647")

	logins, _, err := agent.API().ACL().TokenListFiltered(api.ACLTokenFilterOptions{AuthMethod: "nomad-workloads"}, nil)
	must(t, err)
	task := home.taskFile("token")
	i := slices.IndexFunc(logins, func(l *api.ACLTokenListEntry) bool { return l.SecretID == task })
	if len(logins) != 2 || i < 0 {
		t.Fatalf("the job made %d logins, and the task holds number %d", len(logins), i)
	}
	service := logins[1-i].SecretID
	for _, tc := range []struct {
		token, method, path, body string
		status                    int
	}{
		{task, "GET", "kv/greeting", "", http.StatusOK},
		{task, "GET", "kv/secret", "", http.StatusForbidden},
		{task, "PUT", "kv/greeting", "x", http.StatusForbidden},
		{task, "PUT", "agent/service/register", `{"Name":"web"}`, http.StatusForbidden},
		{service, "GET", "kv/greeting", "", http.StatusForbidden},
		{service, "PUT", "agent/service/register", `{"Name":"db"}`, http.StatusForbidden},
		{service, "PUT", "catalog/register", `{"Node":"c1","SkipNodeUpdate":true,"Service":{"Service":"db"}}`, http.StatusForbidden},
		{service, "POST", "acl/logout", "", http.StatusOK},
	} {
		if status, body, err := fetch(tc.method, base+tc.path, tc.body, "X-Consul-Token", tc.token); status != tc.status {
			t.Errorf("%s %s %s: %d %s %v", tc.method, tc.path, tc.body, status, body, err)
		}
	}

	// The service's token is gone before the service is.
	_, _, err = fetch("DELETE", nomad+"job/web", "")
	must(t, err)
	await("catalog/service/web?pretty", "[]\n")
	await("acl/tokens?authmethod=nomad-workloads&pretty", "[]\n")
	if strings.Contains(client.output(), "TLSSkipVerify") {
		t.Error("Nomad takes the agent for one that lacks TLSSkipVerify")
	}
	setup("-destroy")
	await("acl/auth-methods?pretty", "[]\n")
}
