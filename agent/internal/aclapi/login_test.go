package aclapi_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"example.com/muster/agent/internal/tokens"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/jwtmock"
	"example.com/muster/internal/model"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// ciMethod trusts a new key, whose tokens' claim app becomes value.app.
func ciMethod(t *testing.T) (*api.ACLAuthMethod, jwtmock.Key) {
	key := jwtmock.NewKey(t)
	return &api.ACLAuthMethod{Name: "ci", Type: "jwt", Config: map[string]any{
		"JWTValidationPubKeys": []any{key.PEM()}, "claimMappings": map[string]any{"app": "app"}, "BoundIssuer": "",
	}}, key
}

func (s *site) bind(kind api.BindingRuleBindType, name, selector string) *api.ACLBindingRule {
	return ok(s.as(root).BindingRuleCreate(&api.ACLBindingRule{AuthMethod: "ci", BindType: kind, BindName: name, Selector: selector}, nil))
}

// trust stores a method, with a rule that gives the service named in the claim.
func (s *site) trust(m *api.ACLAuthMethod) *api.ACLBindingRule {
	ok(s.as(root).AuthMethodCreate(m, nil))
	return s.bind("service", "${value.app}", "")
}

func (s *site) login(key jwtmock.Key, app string) (*api.ACLToken, *api.WriteMeta, error) {
	return s.as("").Login(&api.ACLLoginParams{AuthMethod: "ci", BearerToken: key.Sign(jwtmock.Claims{"app": app})}, nil)
}

func TestMethodsAndRulesKeepConsulsShapes(t *testing.T) {
	s := managed(t)
	admin := s.as(root)
	m, _ := ciMethod(t)
	m.DisplayName, m.MaxTokenTTL, m.TokenLocality = "CI", 5*time.Minute, "local"
	made := ok(admin.AuthMethodCreate(m, nil))
	m.CreateIndex, m.ModifyIndex = made.CreateIndex, made.ModifyIndex
	if diff := cmp.Diff(m, ok(admin.AuthMethodRead("CI", nil))); diff != "" || m.CreateIndex == 0 {
		t.Error(diff)
	}
	m.Type, m.Description = "", "changed"
	if got := ok(admin.AuthMethodUpdate(m, nil)); got.Type != "jwt" || got.CreateIndex != made.CreateIndex || got.ModifyIndex == made.ModifyIndex {
		t.Errorf("after an update: %+v", got)
	}
	if _, list := s.do(root, "GET", "/v1/acl/auth-methods", ""); strings.Contains(list, "Config") || !strings.Contains(list, `"MaxTokenTTL":"5m0s"`) {
		t.Error(list)
	}

	ca, err := pki.NewCA(pki.CAOptions{NotAfter: time.Now().Add(time.Hour)})
	done(0, err)
	ok(admin.AuthMethodCreate(&api.ACLAuthMethod{Name: "k8s", Type: "kubernetes", Config: map[string]any{
		"Host": "https://127.0.0.1:0", "CACert": ca.Cert, "service_account_jwt": "canary",
	}}, nil))
	for token, shown := range map[string]bool{root: true, s.token("reader", `acl = "read"`).SecretID: false} {
		if status, body := s.do(token, "GET", "/v1/acl/auth-method/k8s", ""); status != http.StatusOK || strings.Contains(body, "canary") != shown {
			t.Errorf("the reviewer's secret must be shown with acl:write only: %d %s", status, body)
		}
	}

	rule := ok(admin.BindingRuleCreate(&api.ACLBindingRule{
		AuthMethod: "ci", Selector: ` "app" in value`, BindType: "templated-policy", BindName: "builtin/node", BindVars: &api.ACLTemplatedPolicyVariables{Name: "${value.app}"},
	}, nil))
	rule.AuthMethod, rule.Description = "", "changed"
	rule = ok(admin.BindingRuleUpdate(rule, nil))
	if diff := cmp.Diff([]*api.ACLBindingRule{rule}, ok(admin.BindingRuleList("ci", nil))); diff != "" || rule.Selector != ` "app" in value` || rule.BindVars.Name != "${value.app}" {
		t.Error(diff, rule)
	}
	if len(ok(admin.BindingRuleList("", nil))) != 1 || len(ok(admin.BindingRuleList("c", nil))) != 0 {
		t.Error("?authmethod= must match whole names, and all when it is empty")
	}
	for _, tc := range [][3]string{
		{"PUT auth-method", `{"Type":"jwt"}`, "400 Invalid Auth Method: no Name is set"},
		{"PUT auth-method", `{"Name":"ci","Type":"aws-iam"}`, "400 the Type field of an Auth Method is immutable"},
		{"PUT auth-method", `{"Name":"x","Type":"jwt","Config":"text"}`, "400 Request decode failed: the Config must be a JSON object"},
		{"PUT auth-method", `{"Name":"x","Type":"jwt","MaxTokenTTL":3600}`, "400 Invalid Auth Method: MaxTokenTTL"},
		{"PUT auth-method", `{"Name":"x","Type":"jwt","Config":{"JWKSURL":"http://127.0.0.1:0"}}`, "400 Invalid Auth Method: error checking JWKSURL"},
		{"PUT auth-method", `{"Name":"x","Type":"kubernetes","ReviewerTokenFile":"token","Config":{"Host":"127.0.0.1:0","CACert":"x"}}`, "ServiceAccountJWT is required"},
		{"PUT auth-method/x", `{"Type":"jwt"}`, "404"},
		{"PUT auth-method/ci", `{"Name":"k8s"}`, "400 the name in the URL"},
		{"GET auth-method/x", "", "404"},
		{"DELETE auth-method/x", "", "200 true"},
		{"PUT binding-rule", `{}`, "400 Invalid Binding Rule: no AuthMethod is set"},
		{"PUT binding-rule", `{"AuthMethod":"x"}`, `400 cannot find auth method with name "x"`},
		{"PUT binding-rule/" + rule.ID, `{"AuthMethod":"k8s","BindType":"role","BindName":"r"}`, "400 the AuthMethod field"},
		{"DELETE binding-rule/" + rule.ID, "", "200 true"},
		{"GET binding-rule/" + rule.ID, "", "404"},
		{"PUT binding-rule/" + rule.ID, `{"AuthMethod":"ci","BindType":"role","BindName":"r"}`, "404"},
		{"PUT token", `{"AuthMethod":"ci"}`, "400 Invalid Token: only a login sets AuthMethod"},
		{"PUT login", `{}`, "405"},
		{"POST login", `{"AuthMethod":"x"}`, "403 ACL not found"},
		{"POST login", `{"AuthMethod":"ci","BearerToken":"x"}`, "403 Permission denied: error verifying token"},
		{"POST login", `{"AuthMethod":"ci","BearerToken":"` + strings.Repeat("x", 33<<10) + `"}`, "413"},
		{"POST login", `{"AuthMethod":"ci","Meta":{"a":"` + strings.Repeat("x", 5000) + `"}}`, "400 the Meta is too long"},
		{"POST logout", "", "403 Permission denied: no login made this token"},
		{"POST templated-policy/preview/builtin/node", `{"Name":"x\" {"}`, "400 Templated policy builtin/node needs"},
		{"GET templated-policy/name/builtin/api-gateway", "", "404"},
	} {
		method, path, _ := strings.Cut(tc[0], " ")
		status, body := s.do(root, method, "/v1/acl/"+path, tc[1])
		contains(t, fmt.Sprint(status, " ", body), tc[2])
	}
}

func TestALoginGivesWhatTheRulesBindUntilLogout(t *testing.T) {
	s := managed(t)
	admin := s.as(root)
	m, key := ciMethod(t)
	ok(admin.AuthMethodCreate(m, nil))
	s.bind("join", "*", "")
	contains(t, failure(s.login(key, "web")), "403 (Permission denied: the proof is good, but no binding rule")
	s.bind("role", "${value.app}-role", "")
	contains(t, failure(s.login(key, "web")), `do not exist, such as "web-role"`)

	ok(admin.PolicyCreate(&api.ACLPolicy{Name: "keys", Rules: `key "a" { policy = "read" }`}, nil))
	ok(admin.PolicyCreate(&api.ACLPolicy{Name: "web", Rules: `key "b" { policy = "read" }`}, nil))
	ok(admin.RoleCreate(&api.ACLRole{Name: "web-role", Policies: []*api.ACLLink{{Name: "keys"}}}, nil))
	for _, kind := range []api.BindingRuleBindType{"service", "service", "node", "policy"} {
		s.bind(kind, "${value.app}", "")
	}
	s.bind("templated-policy", "builtin/dns", "value.app == web")
	s.bind("policy", "global-management", "value.app == admin")
	web := ok(s.as("an-unknown-token").Login(&api.ACLLoginParams{
		AuthMethod: "ci", BearerToken: key.Sign(jwtmock.Claims{"app": "web"}), Meta: map[string]string{"pod": "a/b"},
	}, nil))
	if !web.Local || web.AuthMethod != "ci" || web.ExpirationTime != nil || web.Description != `token created via login: {"pod":"a/b"}` || len(web.ServiceIdentities) != 1 {
		t.Errorf("%+v", web)
	}
	db := ok(s.login(key, "db"))
	for _, need := range []acl.Need{acl.Read(acl.Key, "a"), acl.Read(acl.Key, "b"), acl.Write(acl.Service, "web"), acl.Write(acl.Node, "web"), acl.Read(acl.Query, "q")} {
		if !s.allows(web.SecretID, need) || s.allows(db.SecretID, need) || s.allows(web.SecretID, acl.Read(acl.ACL, "")) {
			t.Errorf("web alone must have %v, and no more than its rules give", need)
		}
	}

	contains(t, failure(admin.TokenClone(web.AccessorID, "", nil)), "cannot be cloned")
	web.AuthMethod = "other"
	contains(t, failure(admin.TokenUpdate(web, nil)), "Cannot change AuthMethod")
	if web.AuthMethod = ""; ok(admin.TokenUpdate(web, nil)).AuthMethod != "ci" || len(ok(admin.TokenListFiltered(api.ACLTokenFilterOptions{AuthMethod: "ci"}, nil))) != 2 {
		t.Error("a token must stay its method's")
	}

	done(0, s.tokens.Set(tokens.Default, web.SecretID))
	if status, _ := s.do("", "POST", "/v1/acl/logout", ""); status != http.StatusForbidden {
		t.Errorf("a logout with no token gets %d from an agent whose default token came from a login", status)
	}
	done(s.as(web.SecretID).Logout(nil))
	contains(t, failure(s.as(web.SecretID).TokenReadSelf(nil)), "ACL not found")

	var archive bytes.Buffer
	restored := newSite(t, aclsystem.Options{Enabled: true}, nil)
	done(0, s.server.Store.View().Dump(&archive))
	done(0, restored.server.Store.Restore(io.NopCloser(&archive)))
	for _, s := range []*site{s, restored} {
		again := ok(s.login(key, "web"))
		done(s.as(root).AuthMethodDelete("ci", nil))
		if s.allows(db.SecretID, acl.Write(acl.Service, "db")) || s.allows(again.SecretID, acl.Write(acl.Service, "web")) || len(ok(s.as(root).BindingRuleList("", nil))) != 0 {
			t.Error("a method's tokens and rules must go with it")
		}
	}
}

func TestLoginTokensExpireAndAreReaped(t *testing.T) {
	t.Parallel()
	s := managed(t)
	m, key := ciMethod(t)
	m.MaxTokenTTL = time.Second
	s.trust(m)
	token := ok(s.login(key, "web"))
	eventually(t, "the reaping", func() bool { return state.ACLToken(s.server.Store.View(), token.AccessorID) == nil })
	if time.Now().Before(*token.ExpirationTime) {
		t.Error("the token was deleted early")
	}
}

func TestALoginInProgressCannotOutliveItsMethodOrRule(t *testing.T) {
	s := managed(t)
	m, key := ciMethod(t)
	rule := s.trust(m)
	view := s.server.Store.View()
	args := state.ACLLoginArgs{
		Token:   model.ACLToken{AccessorID: "a", SecretID: "s", AuthMethod: "ci", Local: true},
		Version: state.ACLLoginVersionOf(state.ACLAuthMethod(view, "ci"), state.ACLBindingRules(view, "ci")),
	}
	done(s.as(root).BindingRuleDelete(rule.ID, nil))
	if _, err := state.ACLLogin.Run(t.Context(), s.server, args); !rpc.Is(err, rpc.Conflict) {
		t.Errorf("after its rule was deleted: %v", err)
	}

	// The issuer is asked in the middle of a login, and the method is replaced just then.
	other, _ := ciMethod(t)
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		ok(s.as(root).AuthMethodUpdate(other, nil))
		fmt.Fprintf(w, `{"keys":[%s]}`, key.JWK())
	}))
	defer issuer.Close()
	// Stored past the handler, so that the keys are first fetched by the login.
	remote := model.ACLAuthMethod{Name: "ci", Type: "jwt", Config: model.NewACLAuthConfig(model.ACLJWTConfig{JWKSURL: issuer.URL})}
	done(state.ACLAuthMethodSet.Run(t.Context(), s.server, state.ACLSetArgs[model.ACLAuthMethod]{Object: remote}))
	s.bind("service", "web", "")
	contains(t, failure(s.login(key, "web")), "changed during the login")
}

func TestLoginsAreRateLimitedByCallerAndByAgent(t *testing.T) {
	s := managed(t)
	m, key := ciMethod(t)
	s.trust(m)
	index := s.server.Store.View().Index()
	eventually(t, "the agent's limit", func() bool {
		for range 100 {
			if status, _ := s.do("", "POST", "/v1/acl/login", `{"AuthMethod":"ci","BearerToken":"x"}`); status == http.StatusTooManyRequests {
				return true
			}
		}
		return false
	})
	from := func(agent, bearer string) error {
		req, err := calls.ACLLogin.Request(rpc.Options{}, calls.ACLLoginRequest{AuthMethod: "ci", BearerToken: bearer})
		done(0, err)
		req.From = rpc.Origin{Addr: netip.IPv6Loopback(), Server: true}
		req.For = netip.MustParseAddr(agent)
		_, err = s.server.Call(t.Context(), req)
		return err
	}
	eventually(t, "the server's limit", func() bool {
		for range 1000 {
			if rpc.Is(from("192.0.2.1", "x"), rpc.RateLimited) {
				return true
			}
		}
		return false
	})
	if s.server.Store.View().Index() > index+1 { // the leader's set-up may still have been under way
		t.Error("refused logins were written to the log")
	}
	if err := from("192.0.2.2", key.Sign(jwtmock.Claims{"app": "web"})); err != nil {
		t.Errorf("another agent, through the same follower: %v", err)
	}
}

func TestGlobalLoginTokensBelongToThePrimary(t *testing.T) {
	primary := managed(t)
	secondary := newSite(t, aclsystem.Options{Enabled: true}, primary.server).lead()
	done(0, secondary.tokens.Set(tokens.Replication, root))
	m, key := ciMethod(t)
	m.TokenLocality = "global"
	primary.trust(m)
	global, web := ok(primary.login(key, "web")), acl.Write(acl.Service, "web")
	eventually(t, "replication", func() bool { return secondary.allows(global.SecretID, web) })
	contains(t, failure(secondary.login(key, "web")), "dc2 has no auth method")
	contains(t, failure(secondary.as(root).AuthMethodCreate(m, nil)), "only for the primary")

	m.TokenLocality = ""
	secondary.trust(m)
	local := ok(secondary.login(key, "web"))
	done(secondary.as(root).AuthMethodDelete("ci", nil))
	if secondary.allows(local.SecretID, web) || !secondary.allows(global.SecretID, web) {
		t.Error("deleting a method must not touch the tokens of the primary's namesake")
	}
	done(secondary.as(global.SecretID).Logout(nil))
	eventually(t, "the logout", func() bool { return !primary.allows(global.SecretID, web) && !secondary.allows(global.SecretID, web) })
}

// unfinishedUpgrade is the log of a datacenter that still has a server of the first release.
type unfinishedUpgrade struct{ *servertest.Server }

func (unfinishedUpgrade) Require(context.Context, capability.Level) error {
	return rpc.Errorf(rpc.Conflict, "finish the upgrade")
}

func TestALoginInThePrimaryDoesNotStopReplicationToOlderServers(t *testing.T) {
	primary := managed(t)
	m, key := ciMethod(t)
	m.TokenLocality = "global"
	primary.trust(m)
	global := ok(primary.login(key, "web"))
	secondary := newSite(t, aclsystem.Options{Enabled: true}, primary.server)
	done(0, secondary.tokens.Set(tokens.Replication, root))
	var wg sync.WaitGroup
	wg.Go(func() { _ = secondary.system.Lead(t.Context(), unfinishedUpgrade{secondary.server}) })
	t.Cleanup(wg.Wait)
	eventually(t, "replication", func() bool { return secondary.allows(global.SecretID, acl.Write(acl.Service, "web")) })
}

func TestATemplatedPolicyGrantsWhatItsPreviewShows(t *testing.T) {
	s := managed(t)
	all := ok(s.as(root).TemplatedPolicyList(nil))
	if len(all) != 5 {
		t.Errorf("there are %d", len(all))
	}
	for name := range all {
		if schema := ok(s.as(root).TemplatedPolicyReadByName(name, nil)).Schema; schema != "" && !json.Valid([]byte(schema)) {
			t.Errorf("%s has the schema %s", name, schema)
		}
		link := &api.ACLTemplatedPolicy{TemplateName: name, TemplateVariables: &api.ACLTemplatedPolicyVariables{Name: "web"}}
		templated := ok(s.as(root).TokenCreate(&api.ACLToken{TemplatedPolicies: []*api.ACLTemplatedPolicy{link}}, nil))
		written, granted := s.token(strings.TrimPrefix(name, "builtin/"), ok(s.as(root).TemplatedPolicyPreview(link, nil)).Rules), 0
		for _, resource := range []acl.Resource{acl.ACL, acl.Operator, acl.Agent, acl.Key, acl.Node, acl.Query, acl.Service, acl.Session} {
			for _, target := range []string{"", "web", "web-sidecar-proxy", "db"} {
				for _, need := range []acl.Need{acl.Read(resource, target), acl.Write(resource, target)} {
					if want := s.allows(written.SecretID, need); s.allows(templated.SecretID, need) != want {
						t.Errorf("%s differs from its preview on %v", name, need)
					} else if want {
						granted++
					}
				}
			}
		}
		if granted == 0 {
			t.Errorf("%s grants nothing", name)
		}
	}
}
