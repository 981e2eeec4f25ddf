package integration

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
)

const (
	secureRoot     = "5ec0e000-0000-4000-8000-000000000001"
	secureRecovery = "5ec0e000-0000-4000-8000-000000000002"
	secureKey      = "c2VjdXJlLXRlc3Qta2V5LW9uZS0wMTIzNDU2Nzg5YWI="
	secureOtherKey = "c2VjdXJlLXRlc3Qta2V5LXR3by0wMTIzNDU2Nzg5YWI="
	secureACL      = `acl { enabled = true, default_policy = "deny", tokens { initial_management = "` + secureRoot + `", agent = "` + secureRoot + `" } }`
)

// secureAs is the same node, called with another token.
func secureAs(n *harness.Node, token string) *harness.Node {
	other := *n
	other.Token = token
	return &other
}

func secureToken(t *testing.T, n *harness.Node, name, rules string) *api.ACLToken {
	t.Helper()
	acl := n.API().ACL()
	policy, _, err := acl.PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	if err != nil {
		t.Fatal(err)
	}
	token, _, err := acl.TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// secureWait repeats a request until it has the status and its body holds text.
func secureWait(n *harness.Node, method, path, body string, status int, text string) (reply harness.Reply) {
	n.T.Helper()
	harness.Eventually(n.T, fmt.Sprintf("%s: %s %s to give %d %s", n.Name, method, path, status, text), func() (err error) {
		if reply, err = n.TryHTTP(method, path, body); err == nil && (reply.Status != status || !strings.Contains(reply.Body, text)) {
			return fmt.Errorf("%d %s", reply.Status, reply.Body)
		}
		return err
	})
	return reply
}

// secureWaitDNS waits until a name has exactly these addresses.
func secureWaitDNS(n *harness.Node, name string, want ...string) {
	n.T.Helper()
	harness.Eventually(n.T, fmt.Sprint(n.Name, ": ", name, " to be ", want), func() error {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA), n.Addr(8600))
		if err != nil {
			return err
		}
		var got []string
		for _, record := range reply.Answer {
			got = append(got, dns.Field(record, 1))
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("the reply is %v", reply)
		}
		return nil
	})
}

// secureOpen sends a GET that lasts, and yields its status once the body has ended. started is closed at the header.
func secureOpen(n *harness.Node, path string) (started <-chan struct{}, ended <-chan int) {
	begun, status := make(chan struct{}), make(chan int, 1)
	go func() {
		defer close(status)
		ctx, cancel := context.WithTimeout(n.T.Context(), harness.Patience)
		defer cancel()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.Addr(8500)+path, nil)
		req.Header.Set("Authorization", "Bearer "+n.Token)
		resp, err := http.DefaultClient.Do(req)
		if close(begun); err != nil {
			return
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			status <- resp.StatusCode
		}
	}()
	return begun, status
}

func TestATokenSeesItsShareUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(1, secureACL, `log_level = "trace"`, `acl { tokens { agent_recovery = "`+secureRecovery+`" } }`)
	client.Token = secureRoot
	for name, ip := range map[string]string{"web": "192.0.2.1", "vault": "192.0.2.2"} {
		client.Put("app/"+name, name)
		secureWait(client, "PUT", "/v1/catalog/register", fmt.Sprintf(`{"Node":"%s-1","Address":%q,"Service":{"Service":%[1]q}}`, name, ip), 200, "")
	}
	token := secureToken(t, client, "web", `key "app/web" { policy = "write" } service "web" { policy = "read" }
		node "web-1" { policy = "read" } agent_prefix "" { policy = "read" }`)
	user := secureAs(client, token.SecretID)

	client.CLI("acl", "set-agent-token", "dns", secureRoot)
	secureWaitDNS(client, "vault.service.consul", "192.0.2.2")
	client.CLI("acl", "set-agent-token", "dns", token.SecretID)
	secureWaitDNS(client, "web.service.consul", "192.0.2.1")
	secureWaitDNS(client, "vault.service.consul")
	secureWaitDNS(client, "vault-1.node.consul")
	secureWaitDNS(servers[0], "web.service.consul")

	if r := user.HTTP("PUT", "/v1/txn", `[{"KV":{"Verb":"get-tree","Key":"app/"}}]`); !strings.Contains(r.Body, "app/web") || strings.Contains(r.Body, "vault") {
		t.Errorf("a transaction read %d %s", r.Status, r.Body)
	}
	r := user.HTTP("PUT", "/v1/txn", `[{"KV":{"Verb":"delete","Key":"app/web"}},{"KV":{"Verb":"delete","Key":"app/vault"}}]`)
	if r.Status != http.StatusConflict || client.Value("app/web")+client.Value("app/vault") != "webvault" {
		t.Errorf("a transaction with one forbidden write gave %d %s, or changed something", r.Status, r.Body)
	}

	waits := map[string]<-chan int{}
	for _, n := range []*harness.Node{user, secureAs(servers[0], token.SecretID)} {
		for _, path := range []string{"/v1/kv/app/web?", "/v1/health/service/web?stale&", "/v1/health/service/web?cached&"} {
			index := secureWait(n, "GET", path, "", 200, "web").Header.Get("X-Consul-Index")
			_, waits[n.Name+path] = secureOpen(n, path+"wait=10m&index="+index)
		}
	}
	streaming, stream := secureOpen(user, "/v1/agent/monitor?loglevel=trace")
	<-streaming
	secureWait(secureAs(client, ""), "GET", "/v1/kv/app/web?token="+token.SecretID, "", 200, "web")
	client.CLI("acl", "token", "delete", "-id", token.AccessorID)
	for name, status := range waits {
		if got := <-status; got != http.StatusForbidden {
			t.Errorf("the blocking read %s ended with %d", name, got)
		}
	}
	if got := <-stream; got != http.StatusOK {
		t.Errorf("the log stream did not begin and then end: %d", got)
	}
	secureWait(user, "GET", "/v1/health/service/web?cached", "", 403, "ACL not found")
	secureWaitDNS(client, "web.service.consul")

	// A server that is short of its quorum, and a client that has no server at all.
	lonely := harness.New(t).Server("lonely", 3, client.HCL...).Start()
	self := client.HTTP("GET", "/v1/agent/self", "").Body
	servers[0].Kill()
	for _, n := range []*harness.Node{client, lonely} {
		recovery := secureAs(n, secureRecovery)
		harness.Contains(t, recovery.CLI("info"), "retry_join_lan:")
		secureWait(recovery, "GET", "/v1/agent/doctor", "", 200, "")
		secureWait(secureAs(n, "5ec0e000-0000-4000-8000-00000000dead"), "GET", "/v1/agent/self", "", 403, "agent_recovery")
	}
	for _, secret := range []string{secureRoot, secureRecovery, token.SecretID} {
		if strings.Contains(self+client.Log()+servers[0].Log()+lonely.Log(), secret) {
			t.Errorf("a log or /v1/agent/self holds the token %s", secret)
		}
	}
}

func TestTheAPIRunsNothingAndFetchesNothingByDefault(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	s := c.Server("s1", 1, "enable_local_script_checks = true", `log_level = "trace"`)
	harness.StartReady(s)
	mock := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the agent fetched %s", r.URL) }))
	defer mock.Close()
	// If it ran, this would make a CA's files in the agent's directory.
	script := harness.List(harness.Binary(t), "tls", "ca", "create")
	for path, body := range map[string]string{
		"check/register":   `{"Name":"c","Interval":"1s","Args":` + script + `}`,
		"service/register": `{"Name":"s","Checks":[{"Interval":"1s","ScriptArgs":` + script + `}]}`,
	} {
		if r := s.HTTP("PUT", "/v1/agent/"+path, body); r.Status == http.StatusOK || !strings.Contains(r.Body, "enable_script_checks") {
			t.Errorf("%s with a script: %d %s", path, r.Status, r.Body)
		}
	}
	file := harness.WriteFile(t, filepath.Join(c.Dir, "private"), "private-content\n")
	for _, source := range []string{
		"exec=" + harness.Binary(t) + " tls ca create",
		"provider=file path=" + file,
		"provider=k8s label_selector=a=b kubeconfig=" + file,
		"provider=http url=" + mock.URL,
		"provider=aws region=eu-west-1 tag_key=a tag_value=b access_key_id=id secret_access_key=join-secret endpoint=" + mock.URL,
		"provider=hcloud label_selector=a api_token=join-secret endpoint=" + mock.URL,
	} {
		r := s.HTTP("PUT", "/v1/agent/join/", fmt.Sprintf(`{"Source":%q}`, source))
		if r.Status != http.StatusBadRequest || !strings.Contains(r.Body, "not allowed through the HTTP API") || strings.Contains(r.Body, "private-content") || strings.Contains(r.Body+s.Log(), "join-secret") {
			t.Errorf("joining %s: %d %s", source, r.Status, r.Body)
		}
	}
	if _, err := os.Stat(filepath.Join(s.Dir, "consul-agent-ca.pem")); err == nil {
		t.Error("a program was run")
	}

	for name, header := range map[string]http.Header{
		"another origin":   {"Origin": {"https://page.example"}},
		"a sandboxed page": {"Origin": {"null"}},
		"a form":           {"Sec-Fetch-Site": {"cross-site"}},
		"a rebound name":   {"Origin": {"http://page.example:8500"}, "Sec-Fetch-Site": {"same-origin"}, "Host": {"page.example:8500"}},
	} {
		req, _ := http.NewRequest(http.MethodPost, "http://"+s.Addr(8500)+"/v1/query", strings.NewReader(`{"Service":{"Service":"web"}}`))
		req.Header, req.Host = header, header.Get("Host")
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if _ = resp.Body.Close(); resp.StatusCode != http.StatusForbidden {
			t.Errorf("a write from %s got %d", name, resp.StatusCode)
		}
	}
	if got := s.HTTP("GET", "/v1/query", "").Body; got != "[]" {
		t.Errorf("a page wrote %s", got)
	}
}
