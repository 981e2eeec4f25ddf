package kvapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/kvapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

type rig struct {
	t      *testing.T
	url    string
	token  string
	client *api.Client
}

// tokensAreRules treats a token as its own policy, and no token as a management token.
func tokensAreRules[View any](_ View, token string) (acl.Authorizer, error) {
	if token == "" {
		return acl.Fixed(true), nil
	}
	policy, err := acl.Parse(token)
	return acl.New(acl.Identity{}, false, policy), err
}

func newRig(t *testing.T, kv endpoint.KVOptions) rig {
	s := servertest.New(tokensAreRules)
	endpoint.RegisterKV(s.Dispatcher, kv)
	endpoint.RegisterTxn(s.Dispatcher, endpoint.TxnOptions{KV: kv, Datacenter: servertest.Datacenter})
	endpoint.RegisterSessions(s.Dispatcher, endpoint.SessionOptions{Renew: func(string) bool { return true }})
	_, err := state.MemberSet.Run(t.Context(), s, state.Membership{Name: "me", Address: "127.0.0.1", Alive: true})
	must(t, err)
	_, err = state.CatalogRegister.Run(t.Context(), s, model.RegisterRequest{Node: "me", SkipNodeUpdate: true, Check: &model.HealthCheck{CheckID: "down"}})
	must(t, err)
	web := httptest.NewServer(httpapi.New(httpapi.Options{RPC: s}, kvapi.Routes(kvapi.Options{Node: "me"})))
	t.Cleanup(func() { web.CloseClientConnections(); web.Close() })
	client, err := api.NewClient(&api.Config{Address: web.URL})
	must(t, err)
	return rig{t: t, url: web.URL, client: client}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r rig) as(rules string) rig {
	r.token = rules
	return r
}

// expect sends "METHOD path [body]". The reply's body must match want, in which … stands for any text.
func (r rig) expect(request string, status int, want string) string {
	r.t.Helper()
	method, rest, _ := strings.Cut(request, " ")
	path, body, _ := strings.Cut(rest, " ")
	req, err := http.NewRequest(method, r.url+"/v1/"+path, strings.NewReader(body))
	must(r.t, err)
	req.Header.Set("X-Consul-Token", r.token)
	resp, err := http.DefaultClient.Do(req)
	must(r.t, err)
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	must(r.t, err)
	if resp.StatusCode != status || !matches(string(got), want) {
		r.t.Errorf("%.200s\n got %d %.600s\nwant %d %.600s", request, resp.StatusCode, got, status, want)
	}
	if method == http.MethodGet && (status == http.StatusOK || status == http.StatusNotFound) && resp.Header.Get("X-Consul-Index") == "" {
		r.t.Errorf("%s: no X-Consul-Index", request)
	}
	return string(got)
}

func matches(got, want string) bool {
	parts := strings.Split(want, "…")
	rest, ok := strings.CutPrefix(got, parts[0])
	if len(parts) == 1 {
		return got == want
	}
	for _, part := range parts[1 : len(parts)-1] {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		ok = ok && found
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

func (r rig) session(body string) string {
	r.t.Helper()
	return strings.Split(r.expect("PUT session/create "+body, 200, `{"ID":"…"}`), `"`)[3]
}
