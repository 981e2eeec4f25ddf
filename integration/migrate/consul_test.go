//go:build outside && linux

package migrate

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// TestMain keeps Consul from reaching anything.
func TestMain(m *testing.M) { harness.IsolatedMain(m) }

const (
	consulRoot = "c0000000-0000-4000-8000-000000000001"
	musterRoot = "d0000000-0000-4000-8000-000000000001"
	consulKey  = `encrypt = "Y29uc3VsY29uc3VsY29uc3VsY29uc3VsY29uc3VsY28="`
	musterKey  = `encrypt = "bXVzdGVybXVzdGVybXVzdGVybXVzdGVybXVzdGVybXU="`
	withACLs   = `acl { enabled = true, default_policy = "deny", enable_token_persistence = true }`
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func runConsul(n *harness.Node, hcl ...string) {
	n.T.Helper()
	path, err := exec.LookPath("consul")
	if err != nil {
		n.T.Fatalf("%v; conda-forge has it in the package consul", err)
	}
	n.Program, n.Token = []string{path}, consulRoot
	n.HCL = append([]string{consulKey, withACLs, "disable_update_check = true", `performance { raft_multiplier = 1, leave_drain_time = "1ms" }`}, hcl...)
	n.Launch()
}

func rootToken(secret string) string {
	return fmt.Sprintf(`acl { tokens { master = %q, agent = %[1]q } }`, secret)
}

// servers starts a lone server of each kind.
func servers(t *testing.T) (c *harness.Cluster, consul, muster *harness.Node) {
	c = harness.New(t)
	consul, muster = c.Node("old"), c.Server("new", 1, musterKey, withACLs, rootToken(musterRoot))
	muster.Token = musterRoot
	runConsul(consul, "server = true\nbootstrap = true", rootToken(consulRoot))
	harness.StartReady(muster)
	harness.Eventually(t, "Consul's ACLs", func() error {
		_, err := harness.Get[[]struct{}](consul, "/v1/acl/policies")
		if err == nil {
			err = has(consul, "/v1/catalog/service/consul", `"old"`)
		}
		return err
	})
	return c, consul, muster
}

func has(n *harness.Node, path, text string) error {
	reply, err := n.TryHTTP(http.MethodGet, path, "")
	if err != nil {
		return err
	}
	return harness.Expect(strings.Contains(reply.Body, text), "%s on %s lacks %s: %d %s", path, n.Name, text, reply.Status, reply.Body)
}

func lacks(n *harness.Node, path, text string) error {
	reply, err := n.TryHTTP(http.MethodGet, path, "")
	if err != nil {
		return err
	}
	return harness.Expect(reply.Status < 500 && !strings.Contains(reply.Body, text), "%s on %s has %s: %d %s", path, n.Name, text, reply.Status, reply.Body)
}

func await(n *harness.Node, path, text string) {
	n.T.Helper()
	harness.Eventually(n.T, path, func() error { return has(n, path, text) })
}

func put(n *harness.Node, path, body string) string {
	n.T.Helper()
	reply := n.HTTP(http.MethodPut, path, body)
	if reply.Status != http.StatusOK {
		n.T.Fatalf("PUT %s on %s: %d %s", path, n.Name, reply.Status, reply.Body)
	}
	return strings.TrimSpace(reply.Body)
}

// as returns a view of the node that sends another token.
func as(n *harness.Node, token string) *harness.Node {
	return &harness.Node{T: n.T, Name: n.Name, IP: n.IP, Token: token}
}

// seeded is what seed has put into Consul.
type seeded struct {
	// secrets are those of tokens with all kinds of permission.
	secrets      map[string]string
	agent, query string
	app          *api.ACLToken
	policy       *api.ACLPolicy
}

func seed(t *testing.T, consul *harness.Node) (s seeded) {
	client := consul.API()
	policy := func(name, rules string, datacenters ...string) *api.ACLPolicy {
		p, _, err := client.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules, Datacenters: datacenters}, nil)
		must(t, err)
		return p
	}
	links := func(policies ...*api.ACLPolicy) (out []*api.ACLLink) {
		for _, p := range policies {
			out = append(out, &api.ACLLink{ID: p.ID})
		}
		return out
	}
	s.secrets = map[string]string{"anonymous": "", "unknown": "00000000-1111-4000-8000-000000000000"}
	token := func(name string, token api.ACLToken) *api.ACLToken {
		made, _, err := client.ACL().TokenCreate(&token, nil)
		must(t, err)
		s.secrets[name] = made.SecretID
		return made
	}
	s.policy = policy("app", `key_prefix "app/" { policy = "write" }`)
	deny, gone := policy("no-secrets", `{"key_prefix": {"app/secret": {"policy": "deny"}}}`, "dc1"), policy("gone", `key_prefix "" { policy = "write" }`)
	role, _, err := client.ACL().RoleCreate(&api.ACLRole{Name: "careful", Policies: links(deny)}, nil)
	must(t, err)
	s.app = token("app", api.ACLToken{Policies: links(s.policy), Roles: []*api.ACLLink{{ID: role.ID}}, Description: "the app"})
	token("elsewhere", api.ACLToken{Policies: links(policy("elsewhere", `key_prefix "" { policy = "write" }`, "dc2"))})
	token("dangling", api.ACLToken{Policies: links(gone), Local: true})
	token("expiring", api.ACLToken{Policies: links(s.policy), ExpirationTTL: time.Hour})
	token("web", api.ACLToken{ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "web"}}})
	s.agent = token("agent", api.ACLToken{Policies: links(policy("agent", "node_prefix \"\" { policy = \"write\" }\nservice_prefix \"\" { policy = \"write\" }"))}).SecretID
	_, err = client.ACL().PolicyDelete(gone.ID, nil)
	must(t, err)
	discover := policy("discover", "node_prefix \"\" { policy = \"read\" }\nservice_prefix \"\" { policy = \"read\" }")
	put(consul, "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies":[{"ID":"`+discover.ID+`"}]}`)
	put(consul, "/v1/acl/create", `{"ID":"legacy-client","Type":"client","Rules":"key \"app/\" { policy = \"read\" }\nkey \"app/secret\" { policy = \"deny\" }"}`)
	put(consul, "/v1/acl/create", `{"ID":"legacy-root","Type":"management","Rules":"key \"\" { policy = \"deny\" }"}`)
	s.secrets["legacy client"], s.secrets["legacy root"] = "legacy-client", "legacy-root"
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	_, _, err = client.ACL().AuthMethodCreate(&api.ACLAuthMethod{Name: "Pods", Type: "kubernetes", Description: "the cluster", Config: map[string]any{
		"Host": issuer.URL, "CACert": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})),
		"ServiceAccountJWT": "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJyZXZpZXdlciJ9.c2ln",
	}}, nil)
	must(t, err)
	put(consul, "/v1/acl/binding-rule", `{"AuthMethod":"Pods","Selector":"serviceaccount.namespace==default","BindType":"service","BindName":"${serviceaccount.name}"}`)
	harness.Eventually(t, "accessors for the legacy tokens", func() error { return lacks(consul, "/v1/acl/tokens", `"AccessorID":""`) })

	for key, value := range map[string]string{"app/plain": "v", "app/secrets/db": "hunter2", "app/binary?flags=18446744073709551615": "\xff\x00\xfe", "app/empty": "", "other/%C3%A9": "é"} {
		put(consul, "/v1/kv/"+key, value)
	}
	put(consul, "/v1/catalog/register", `{"Node":"rds","Address":"192.0.2.7","NodeMeta":{"external-node":"true"},
		"Service":{"Service":"db","Port":5432,"Tags":["primary"],"Meta":{"engine":"pg"},"Weights":{"Passing":3,"Warning":1}},
		"Check":{"CheckID":"db","Name":"db","ServiceID":"db","Status":"passing","Definition":{"TCP":"192.0.2.7:5432","Interval":"30s"}}}`)
	put(consul, "/v1/catalog/register", `{"Node":"rds","SkipNodeUpdate":true,"Service":{"Kind":"connect-proxy","Service":"db-proxy","Port":1,"Proxy":{"DestinationServiceName":"db"}}}`)
	put(consul, "/v1/config", `{"Kind":"service-defaults","Name":"db","Protocol":"tcp"}`)
	made := consul.HTTP(http.MethodPost, "/v1/query", `{"Name":"primary","Token":"`+s.secrets["web"]+`","DNS":{"TTL":"5s"},
		"Service":{"Service":"db","Tags":["primary"],"Failover":{"NearestN":2}}}`)
	var query struct{ ID string }
	must(t, json.Unmarshal([]byte(made.Body), &query))
	s.query = query.ID
	return s
}

// decisions says what each token may read and manage.
func (s seeded) decisions(n *harness.Node) map[string]bool {
	allowed := map[string]bool{}
	for name, secret := range s.secrets {
		for _, path := range []string{"kv/app/plain", "kv/app/secrets/db", "kv/other/%C3%A9", "acl/policies", "operator/raft/configuration"} {
			allowed[name+" "+path] = as(n, secret).HTTP(http.MethodGet, "/v1/"+path, "").Status == http.StatusOK
		}
	}
	return allowed
}

// compare checks all that seed made, in Muster.
func (s seeded) compare(t *testing.T, consul, muster *harness.Node) {
	t.Helper()
	want := s.decisions(consul)
	if !want["app kv/app/plain"] || want["app kv/app/secrets/db"] || !want["legacy client kv/app/plain"] || !want["legacy root kv/other/%C3%A9"] {
		t.Fatalf("Consul does not decide as expected: %v", want)
	}
	if diff := cmp.Diff(want, s.decisions(muster)); diff != "" {
		t.Errorf("tokens may do other things (-Consul +Muster):\n%s", diff)
	}
	type token struct {
		AccessorID, SecretID, Description string
		Local                             bool
		Policies, Roles                   []api.ACLLink
		ExpirationTime, CreateTime        time.Time
	}
	for _, name := range []string{"app", "expiring", "dangling"} {
		same[token](t, as(consul, s.secrets[name]), as(muster, s.secrets[name]), "/v1/acl/token/self")
	}
	same[[]struct {
		Key   string
		Value []byte
		Flags uint64
	}](t, consul, muster, "/v1/kv/app/?recurse")
	same[[]struct {
		ID, Name, Token string
		DNS             api.QueryDNSOptions
		Service         struct{ Failover struct{ NearestN int } }
	}](t, consul, muster, "/v1/query/"+s.query)
	same[struct {
		Nodes []struct {
			Service struct {
				Port    int
				Meta    map[string]string
				Weights api.AgentWeights
			}
			Checks []struct {
				Status     string
				Definition struct{ TCP, Interval string }
			}
		}
	}](t, consul, muster, "/v1/query/primary/execute")
	same[struct {
		Name, Type, Description string
		Config                  map[string]string
	}](t, consul, muster, "/v1/acl/auth-method/Pods")
	same[[]struct{ ID, AuthMethod, Selector, BindType, BindName string }](t, consul, muster, "/v1/acl/binding-rules")
	must(t, has(muster, "/v1/query/primary/execute", "192.0.2.7:5432"))
	must(t, lacks(muster, "/v1/catalog/services", "db-proxy"))
	harness.Contains(t, as(muster, "").HTTP(http.MethodPut, "/v1/acl/bootstrap", "").Body, "bootstrap no longer allowed")
}

func same[R any](t *testing.T, consul, muster *harness.Node, path string) {
	t.Helper()
	want, err := harness.Get[R](consul, path)
	must(t, err)
	got, err := harness.Get[R](muster, path)
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s differs (-Consul +Muster):\n%s", path, diff)
	}
}
