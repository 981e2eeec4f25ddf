package aclapi_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/server/aclsystem"
)

const someID = "11111111-2222-3333-4444-555555555555"

func TestEveryRouteRefusesAnonymousCallers(t *testing.T) {
	off := newSite(t, aclsystem.Options{}, nil)
	for _, policy := range []string{"deny", "allow"} {
		on := newSite(t, aclsystem.Options{Enabled: true, DefaultPolicy: policy, InitialManagement: root}, nil).lead()
		for _, r := range on.routes {
			path := strings.Replace(r.Path, "*", model.ACLAnonymousID, 1)
			want := http.StatusForbidden
			if r.Path == "/v1/acl/replication" {
				want = http.StatusOK
			}
			if status, body := on.do("", r.Method, path, "{}"); status != want {
				t.Errorf("default %s: %s %s: %d %s", policy, r.Method, path, status, body)
			}
			if status, body := off.do("", r.Method, path, "{}"); status != http.StatusUnauthorized || body != "ACL support disabled" {
				t.Errorf("ACLs off: %s %s: %d %s", r.Method, path, status, body)
			}
		}
	}
}

func TestBootstrapAndReset(t *testing.T) {
	s := newSite(t, aclsystem.Options{Enabled: true}, nil)
	contains(t, failure(s.as("").BootstrapWithToken("weak")), "not a valid UUID")
	first := ok(s.as("").Bootstrap())
	if !s.allows(first.SecretID, acl.Write(acl.ACL, "")) || first.Policies[0].Name != "global-management" {
		t.Fatalf("not a management token: %+v", first)
	}
	before := s.server.Store.View().Index()
	contains(t, failure(s.as("").Bootstrap()), fmt.Sprintf("403 (Permission denied: ACL bootstrap no longer allowed (reset index: %d))", first.CreateIndex))
	for content, want := range map[string]string{"999": "Invalid bootstrap reset index", "soon": "must hold only the reset index"} {
		done(0, s.dir.WriteFile(aclsystem.ResetFile, []byte(content)))
		contains(t, failure(s.as("").Bootstrap()), want)
	}
	if s.server.Store.View().Index() != before {
		t.Error("refused bootstraps grew the log")
	}
	// What PowerShell's echo writes.
	done(0, s.dir.WriteFile(aclsystem.ResetFile, []byte("\xff\xfe"+strings.Join(strings.Split(fmt.Sprint(first.CreateIndex, "\r\n"), ""), "\x00")+"\x00")))
	if second := ok(s.as("").BootstrapWithToken(someID)); second.SecretID != someID {
		t.Errorf("secret = %s", second.SecretID)
	}
	contains(t, failure(s.as("").Bootstrap()), "no longer allowed")
}

func TestInitialManagementCannotBeRaced(t *testing.T) {
	o := aclsystem.Options{Enabled: true, InitialManagement: root}
	contains(t, failure(newSite(t, o, nil).as("").Bootstrap()), "no longer allowed")

	s := newSite(t, o, nil)
	time.AfterFunc(50*time.Millisecond, func() { s.lead() })
	if got := ok(s.as(root).PolicyList(nil)); len(got) != 2 {
		t.Errorf("%d built-in policies", len(got))
	}
}

func TestLinksFollowRenamesAndDeletes(t *testing.T) {
	s := managed(t)
	admin := s.as(root)
	policy := ok(admin.PolicyCreate(&api.ACLPolicy{Name: "kv", Rules: `key "a" { policy = "write" }`}, nil))
	ok(admin.PolicyCreate(&api.ACLPolicy{Name: "far", Rules: `operator = "write"`, Datacenters: []string{"dc9"}}, nil))
	role := ok(admin.RoleCreate(&api.ACLRole{
		Name: "app", Policies: []*api.ACLLink{{Name: "KV"}, {ID: policy.ID}, {Name: "far"}},
		ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "web"}, {ServiceName: "db", Datacenters: []string{"dc9"}}},
	}, nil))
	token := ok(admin.TokenCreate(&api.ACLToken{
		Roles: []*api.ACLLink{{Name: "app"}}, NodeIdentities: []*api.ACLNodeIdentity{{NodeName: "n1", Datacenter: "dc1"}},
		TemplatedPolicies: []*api.ACLTemplatedPolicy{{TemplateName: "builtin/service", TemplateVariables: &api.ACLTemplatedPolicyVariables{Name: "cache"}}},
	}, nil))
	for need, want := range map[acl.Need]bool{
		acl.Write(acl.Key, "a"): true, acl.Write(acl.Service, "web"): true, acl.Write(acl.Node, "n1"): true, acl.Write(acl.Service, "cache"): true,
		acl.Write(acl.Service, "db"): false, acl.Read(acl.Operator, ""): false,
	} {
		if s.allows(token.SecretID, need) != want {
			t.Errorf("%+v: want %v", need, want)
		}
	}
	policy.Name, policy.Rules = "renamed", `key "b" { policy = "write" }`
	updated := ok(admin.PolicyUpdate(policy, nil))
	if updated.CreateIndex != policy.CreateIndex || bytes.Equal(updated.Hash, policy.Hash) || ok(admin.PolicyReadByName("kv", nil)) != nil {
		t.Errorf("updated = %+v", updated)
	}
	if s.allows(token.SecretID, acl.Read(acl.Key, "a")) || !s.allows(token.SecretID, acl.Read(acl.Key, "b")) {
		t.Error("the old rules are still in force")
	}
	if got := ok(admin.RoleReadByName("app", nil)).Policies; len(got) != 2 || got[0].Name != "renamed" {
		t.Errorf("links = %+v", got)
	}
	if got := ok(admin.TokenReadExpanded(token.AccessorID, nil)); len(got.ExpandedPolicies) != 2 || len(got.ExpandedRoles) != 1 || got.AgentACLDefaultPolicy != "deny" {
		t.Errorf("expanded = %+v", got)
	}
	if got := ok(admin.TokenListFiltered(api.ACLTokenFilterOptions{Role: role.ID}, nil)); len(got) != 1 {
		t.Errorf("%d tokens have the role", len(got))
	}
	done(admin.RoleDelete(role.ID, nil))
	clone := ok(admin.TokenClone(token.AccessorID, "copy", nil))
	if len(clone.Roles) != 0 || len(clone.NodeIdentities) != 1 || clone.SecretID == token.SecretID || s.allows(token.SecretID, acl.Read(acl.Key, "b")) {
		t.Errorf("clone = %+v", clone)
	}
	ok(admin.TokenUpdate(&api.ACLToken{AccessorID: model.ACLAnonymousID, Policies: []*api.ACLLink{{Name: "renamed"}}}, nil))
	if !s.allows("", acl.Read(acl.Key, "b")) {
		t.Error("the anonymous token did not get its policy")
	}
}

func TestSecretsNeedWrite(t *testing.T) {
	s := managed(t)
	reader := s.token("auditor", `acl = "read"`)
	admin := ok(s.as(root).TokenReadSelf(nil))
	for _, path := range []string{"/v1/acl/tokens", "/v1/acl/token/" + admin.AccessorID, "/v1/acl/token/" + admin.AccessorID + "?expanded"} {
		_, forRoot := s.do(root, http.MethodGet, path, "")
		_, forReader := s.do(reader.SecretID, http.MethodGet, path, "")
		if !strings.Contains(forRoot, root) || strings.Contains(forReader, root) || !strings.Contains(forReader, "hidden") {
			t.Errorf("%s shows the reader %s", path, forReader)
		}
	}
	if got := ok(s.as(reader.SecretID).TokenReadSelf(nil)); got.SecretID != reader.SecretID {
		t.Errorf("self = %+v", got)
	}
	contains(t, failure(s.as(reader.SecretID).TokenClone(admin.AccessorID, "", nil)), "lacks permission 'acl:write'")
}

func TestBadRequests(t *testing.T) {
	s := managed(t)
	token := s.token("p", "")
	mine := "token/" + token.AccessorID
	for _, tc := range []struct{ request, body, want string }{
		{"PUT policy", `{"Name":"P"}`, "400 Invalid Policy: A Policy with Name"},
		{"PUT policy", `{"Name":"a b"}`, "400 Invalid Policy: invalid Name"},
		{"PUT policy", `{"Name":"q","Rules":"key {"}`, "400 Failed to parse ACL rules: line 1"},
		{"PUT policy", `{"Name":"q","ID":"` + someID + `"}`, "400 Cannot specify the ID"},
		{"PUT policy/" + someID, `{"Name":"q"}`, "404 Cannot find policy"},
		{"PUT policy/" + model.ACLManagementPolicyID, `{"Name":"global-management"}`, "400 Changing the Rules"},
		{"DELETE policy/" + model.ACLManagementPolicyID, "", "400 Delete operation not permitted"},
		{"DELETE token/" + model.ACLAnonymousID, "", "400 Delete operation not permitted"},
		{"DELETE token/" + token.SecretID, "", "400 that is a token's SecretID"},
		{"DELETE token/" + someID, "", "200 true"},
		{"GET token/" + token.SecretID, "", "404 Requested token does not exist: ACL not found"},
		{"PUT role", `{"Name":"r","Policies":[{"Name":"none"}]}`, `400 No such ACL policy with name "none"`},
		{"PUT token", `{"Roles":[null]}`, "400 No such ACL role"},
		{"PUT token", `{"SecretID":"` + token.SecretID + `"}`, "400 Invalid Token: SecretID is already in use"},
		{"PUT token", `{"SecretID":"` + token.AccessorID + `"}`, "400 Invalid Token: SecretID is already in use"},
		{"PUT token", `{"AccessorID":"` + token.SecretID + `"}`, "400 Invalid Token: AccessorID is already in use"},
		{"PUT token", `{"SecretID":"00000000-0000-0000-0000-000000000009"}`, "400 Invalid Token: SecretID is in the range reserved"},
		{"PUT token", `{"ExpirationTTL":"-1s"}`, "400 ExpirationTime must be in the future"},
		{"PUT token", `{"Rules":"x"}`, "400 Rules cannot"},
		{"PUT token", `{"ServiceIdentities":[{"ServiceName":"a\"b"}]}`, "400 Service identity"},
		{"PUT token", `{"TemplatedPolicies":[{"TemplateName":"builtin/api-gateway"}]}`, "400 Muster has no templated policy"},
		{"PUT " + mine, `{"SecretID":"` + someID + `"}`, "400 Changing a token's SecretID"},
		{"PUT " + mine, `{"Local":true}`, "400 Cannot toggle"},
		{"PUT " + mine, `{"ExpirationTTL":60000000000}`, "400 Cannot change expiration"},
		{"PUT " + mine, `{"AccessorID":"` + someID + `"}`, "400 the ID in the URL"},
	} {
		method, path, _ := strings.Cut(tc.request, " ")
		status, body := s.do(root, method, "/v1/acl/"+path, tc.body)
		if got := fmt.Sprint(status, " ", body); !strings.HasPrefix(got, tc.want) || strings.Contains(got, token.SecretID) {
			t.Errorf("%s %s: got %s, want %s", tc.request, tc.body, got, tc.want)
		}
	}
}

func TestRevocationEndsBlockedReads(t *testing.T) {
	s := managed(t)
	for name, revoke := range map[string]func(*api.ACLToken){
		"token":  func(token *api.ACLToken) { done(s.as(root).TokenDelete(token.AccessorID, nil)) },
		"policy": func(token *api.ACLToken) { done(s.as(root).PolicyDelete(token.Policies[0].ID, nil)) },
	} {
		token := s.token(name, `acl = "read"`)
		result := make(chan string)
		go func() { result <- failure(s.as(token.SecretID).RoleList(&api.QueryOptions{WaitIndex: 1 << 40})) }()
		ok(s.as(token.SecretID).RoleList(nil))
		revoke(token)
		contains(t, <-result, "403")
	}
}

func TestExpiredTokensStopWorkingAndAreDeleted(t *testing.T) {
	s := managed(t)
	lasting := ok(s.as(root).TokenCreate(&api.ACLToken{ExpirationTTL: time.Hour}, nil))
	brief := ok(s.as(root).TokenCreate(&api.ACLToken{ExpirationTTL: 200 * time.Millisecond}, nil))
	contains(t, failure(s.as(brief.SecretID).TokenReadSelf(&api.QueryOptions{WaitIndex: 1 << 40})), "403 (ACL not found)")
	eventually(t, "reaped", func() bool { return strings.Contains(failure(s.as(root).TokenRead(brief.AccessorID, nil)), "404") })
	lasting.Description = "sent back as it was read"
	if got := ok(s.as(root).TokenUpdate(lasting, nil)); !got.ExpirationTime.Equal(*lasting.ExpirationTime) {
		t.Errorf("expiry = %v", got.ExpirationTime)
	}
}

func TestSnapshotKeepsTokens(t *testing.T) {
	s := managed(t)
	token := s.token("p", `operator = "read"`)
	var dump bytes.Buffer
	restored := newSite(t, aclsystem.Options{Enabled: true}, nil)
	done(0, s.server.Store.View().Dump(&dump))
	done(0, restored.server.Store.Restore(io.NopCloser(&dump)))
	if !restored.allows(token.SecretID, acl.Read(acl.Operator, "")) {
		t.Error("the token was lost")
	}
	contains(t, failure(restored.as("").Bootstrap()), "no longer allowed")
}

func TestAgentTokens(t *testing.T) {
	s := managed(t)
	agent := s.client(root).Agent()
	done(agent.UpdateAgentRecoveryACLToken("rescue", nil))
	done(s.client("rescue").Agent().UpdateDNSToken("for-dns", nil))
	contains(t, failure(s.as("rescue").PolicyList(nil)), "ACL not found")
	for body, want := range map[string]int{`{"Token":"old-name"}`: http.StatusOK, `{"Secret":"x"}`: http.StatusBadRequest} {
		if status, text := s.do(root, http.MethodPut, "/v1/agent/token/acl_agent_token", body); status != want {
			t.Errorf("%s: %d %s", body, status, text)
		}
	}
	if s.tokens.DNS() != "for-dns" || s.tokens.Agent() != "old-name" {
		t.Errorf("dns = %q, agent = %q", s.tokens.DNS(), s.tokens.Agent())
	}
}
