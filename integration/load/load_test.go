package load

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/model"
)

const root = "70000000-0000-4000-8000-000000000000"

func TestTheServersLimitAgentsAndSayWho(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const acl = `acl { enabled = true, default_policy = "deny", tokens { initial_management = "` + root + `", agent = "` + root + `" } }`
	server := c.Servers(1, acl)[0]
	client := c.Client("careless", []*harness.Node{server}, acl)
	server.Token, client.Token = root, root
	harness.StartReady(server, client)
	var token model.ACLToken
	created := server.HTTP("PUT", "/v1/acl/token", `{"Description":"nightly\u001b[2J import","Policies":[{"Name":"global-management"}]}`)
	if err := json.Unmarshal([]byte(created.Body), &token); err != nil {
		t.Fatal(created.Body)
	}
	refusals := func() (refused int64) {
		for range 100 {
			switch r := client.HTTP("PUT", "/v1/kv/k?token="+token.SecretID, "v"); {
			case r.Status == http.StatusServiceUnavailable && r.Header.Get("Retry-After") != "" && strings.Contains(r.Body, "write_rate"):
				refused++
			case r.Status != http.StatusOK:
				t.Fatalf("%+v", r)
			}
		}
		return refused
	}
	reload := func(mode string) {
		server.HCL = append(server.HCL, fmt.Sprintf(`limits { request_limits { mode = %q, write_rate = 1 } }`, mode))
		server.WriteConfig()
		harness.Eventually(t, "a reload", func() error {
			if r := server.HTTP("PUT", "/v1/agent/reload", ""); r.Status != http.StatusOK {
				return fmt.Errorf("%+v", r)
			}
			return nil
		})
	}
	reload("enforcing")
	refused := refusals()
	if refused < 50 {
		t.Errorf("%d of 100 writes were refused", refused)
	}

	for _, n := range []*harness.Node{client, server} {
		harness.Eventually(t, "the reason on "+n.Name, func() error {
			if said := n.Join(); said["reason"] != "overloaded" || !strings.Contains(said["detail"], client.IP.String()+", and the heaviest call is KV.Apply") {
				return fmt.Errorf("%v", said)
			}
			return nil
		})
	}
	harness.Contains(t, client.TryCLI("doctor").Output(), "is refusing calls")

	var top model.TopReport
	if err := json.Unmarshal([]byte(client.CLI("top", "-format=json")), &top); err != nil {
		t.Fatal(err)
	}
	for _, want := range []struct {
		list []model.Consumer
		name string
	}{{top.Agents, client.IP.String()}, {top.Tokens, token.AccessorID}, {top.Calls, "KV.Apply"}} {
		if !slices.ContainsFunc(want.list, func(c model.Consumer) bool { return c.Name == want.name && c.Refused >= refused }) {
			t.Errorf("%s is not among %+v", want.name, want.list)
		}
	}
	shown := client.CLI("top") + server.HTTP("GET", "/v1/agent/metrics?format=prometheus", "").Body
	harness.Contains(t, shown, "(careless)", token.AccessorID+" (nightly", `rpc_requests_total{method="KV.Apply",outcome="refused"}`)
	if shown += server.Log(); strings.Contains(shown, token.SecretID) || strings.Contains(shown, root) || strings.Contains(shown, "\x1b") {
		t.Error("a secret or a control character is shown")
	}

	reload("permissive")
	if refused := refusals(); refused > 0 {
		t.Errorf("%d writes were refused in permissive mode", refused)
	}
}

func TestALongListIsTheSameThroughEveryAgent(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3)
	for i := range 30 {
		client.Put(fmt.Sprint("big/", i), strings.Repeat("v", 100_000))
	}
	index := "0"
	for round := range 3 {
		client.Put("big/7", fmt.Sprint("round ", round))
		want := client.HTTP("GET", "/v1/kv/big/?recurse&index="+index, "")
		if strings.Count(want.Body, `"Key"`) != 30 || !json.Valid([]byte(want.Body)) {
			t.Fatalf("status %d: %.200s", want.Status, want.Body)
		}
		for _, s := range servers {
			if got := s.HTTP("GET", "/v1/kv/big/?recurse&index="+index, ""); got.Body != want.Body {
				t.Errorf("round %d: %s gives %d bytes, and the client %d", round, s.Name, len(got.Body), len(want.Body))
			}
		}
		index = want.Header.Get("X-Consul-Index")
	}
	harness.Contains(t, client.CLI("watch", "-type=keyprefix", "-prefix=big/7", "-changes"), `"Full": true`, `"big/7"`)
}
