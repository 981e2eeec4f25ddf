//go:build outside && unix

package ui

import (
	"encoding/json"
	"encoding/pem"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

const root = "7f3a1c52-0000-4000-8000-5ec2e7000001"

func withACLs(t *testing.T) *harness.Node {
	n := single(t, `acl { enabled = true, default_policy = "deny", tokens { initial_management = "`+root+`" } }`)
	n.Token = root
	n.Put("team/visible", "1")
	return n
}

// askedWithout fails if a secret was ever in an address.
func (b *browser) askedWithout(secrets ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, secret := range secrets {
		if strings.Contains(strings.Join(b.urls, " "), secret) {
			b.t.Errorf("a secret is in one of %q", b.urls)
		}
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	n := withACLs(t)
	n.Put("team/own", "1")
	n.Put("private/key", "2")
	client := n.API()
	register(t, client, "n1", "web", "passing", "")
	register(t, client, "n1", "billing", "passing", "")
	_, _, err := client.ACL().PolicyCreate(&api.ACLPolicy{Name: "team", Rules: `key_prefix "team/" { policy = "read" }
		key "team/own" { policy = "write" }
		service "web" { policy = "read" }
		node_prefix "" { policy = "read" }`}, nil)
	must(t, err)
	token, _, err := client.ACL().TokenCreate(&api.ACLToken{Description: "Team member", Policies: []*api.ACLLink{{Name: "team"}}}, nil)
	must(t, err)

	b := visit(t, n, "/ui/")
	b.see("Access denied", "agent:read", "Not signed in")
	b.inspect("denied")
	b.press("Key/Value")
	b.see("You are not signed in")
	b.seeNo("There are no keys")
	b.press("New key")
	b.fill("#value", "typed by nobody")
	b.see("You may not create")
	b.press("Services")
	b.see("only what your token may read")
	b.press("Sign in")
	b.see("Signing in drops your unsaved text")
	b.fill("#token", "00000000-0000-4000-8000-00000000dead")
	b.key("Enter")
	b.see("does not know this token")
	b.inspect("login")
	b.fill("#token", " "+token.SecretID+" ")
	b.key("Enter")
	b.see("web", "Some results are hidden", "Team member")
	b.until("document.activeElement.id === 'main'")
	b.seeNo("billing")
	b.seeNo("Unsaved")
	b.press("Key/Value")
	b.see("team/")
	b.seeNo("private/")
	b.press("team/")
	b.seeNo("Delete folder")
	b.press("visible")
	b.see("You may read this key, but not change it")
	b.until("document.querySelector('#value').readOnly")
	b.seeNo("Save")
	b.inspect("read-only")
	b.press("See why")
	b.see("may read", "may not write", `key_prefix "team/" { policy = "read" }`, "policy team")
	b.inspect("why")

	// The button in a refusal is inside the form, and must not send it again.
	b.open("/ui/#/kv?new=1")
	b.fill("#name", "elsewhere")
	b.see("You may not create “elsewhere”")
	b.press("Create")
	b.see("Access denied", "key:write")
	b.until("(addEventListener('submit', e => { window.resent ||= main.contains(e.target); }), true)")
	b.press("Use another token")
	b.until("login.open && !window.resent")
	b.key("Escape")
	b.until("document.activeElement.textContent === 'Use another token'")
	b.press("Cancel")
	b.see("New key", "team/")

	b.open("/ui/#/kv?key=team/own")
	b.fieldHolds("#value", "1")
	b.fill("#value", "hunter2")
	_, err = client.ACL().TokenDelete(token.AccessorID, nil)
	must(t, err)
	b.see("This token is not valid")
	b.seeNo("Modify index")
	b.signIn("Use another token", root)
	b.fieldHolds("#value", "hunter2")

	b.open("/ui/#/kv?new=1")
	b.fill("#value", "hunter3")
	b.press("Sign out")
	b.see("“team/own”, “a new key in /” will be dropped")
	b.key("Enter")
	b.fieldHolds("#value", "hunter3")
	b.seeNo("will be dropped")
	b.press("Sign out")
	b.see("will be dropped")
	b.press("Sign out")
	b.see("Not signed in")
	b.fieldHolds("#value", "")
	b.signIn("Sign in", root)
	b.fieldHolds("#value", "")
	b.open("/ui/#/kv?key=team/own")
	b.fieldHolds("#value", "1")
	b.askedWithout(root, token.SecretID)
}

func TestAccessPages(t *testing.T) {
	t.Parallel()
	n := withACLs(t)
	acl := n.API().ACL()
	b := visit(t, n, "/ui/#/access?kind=policies")
	b.see("acl:read")
	b.signIn("Sign in", root)
	b.press("New policy")
	b.fill("#Name", "app")
	b.fill("#Description", markup)
	b.fill("#Rules", "key_prefix \"app/\" { policy = \"write\" }\nkye \"app/secret\" { policy = \"deny\" }")
	b.see(`line 2: unknown rule "kye"`)
	b.look(390, "light")
	b.inView(".foot .error")
	b.inspect("policy")
	b.press("Create")
	b.see("The change was refused")
	b.fill("#Rules", "key_prefix \"app/\" { policy = \"write\" }\nkey \"app/secret\" { policy = \"deny\" }")
	b.see("These rules are valid")
	b.press("Create")
	b.see("Delete")

	// A change to another field is kept, and one to the same field is asked about.
	change := func(edit func(*api.ACLPolicy)) *api.ACLPolicy {
		p, _, err := acl.PolicyReadByName("app", nil)
		must(t, err)
		edit(p)
		p, _, err = acl.PolicyUpdate(p, nil)
		must(t, err)
		return p
	}
	b.fill("#Datacenters", "dc1, dc2")
	change(func(p *api.ACLPolicy) { p.Description, p.Datacenters = "theirs", []string{"dc3"} })
	b.see("Someone changed this policy")
	b.press("Save")
	b.see("Overwrite their change?", "dc3")
	b.press("Overwrite with mine")
	b.see("Saved")
	if p := change(func(p *api.ACLPolicy) { p.Description += "\n" + markup }); p.Description != "theirs\n"+markup || strings.Join(p.Datacenters, " ") != "dc1 dc2" {
		t.Errorf("the policy is %+v", p)
	}
	b.see("changed elsewhere")
	b.press("Policies")
	b.see(markup)
	b.seeNo("Unsaved")
	b.press("Roles")
	b.press("New role")
	b.fill("#Name", "staff")
	b.fill("#Policies", "ap")
	b.until("document.querySelector('#Policies').list.options[0].value === 'app'")
	b.write("p")
	b.press("Create")
	b.see("Delete")

	b.open("/ui/#/access?kind=tokens")
	b.press("New token")
	b.fill("#Description", "Deploy bot")
	b.fill("#Roles", "staff")
	b.fill("#ServiceIdentities", "web db:dc1,dc2")
	b.fill("#ExpirationTTL", "24h")
	b.press("Create")
	b.see("Show secret", "Expires", `service "db" { policy = "write" }`)
	accessor, err := b.eval("new URLSearchParams(location.hash).get('id')")
	must(t, err)
	b.fill("#TemplatedPolicies", "builtin/dns builtin/node:n1")
	b.press("Save")
	b.see("Saved", "template builtin/node n1")
	token, _, err := acl.TokenRead(accessor, nil)
	must(t, err)
	if len(token.Roles) != 1 || len(token.TemplatedPolicies) != 2 || len(token.ServiceIdentities[1].Datacenters) != 2 || token.ExpirationTime == nil {
		t.Errorf("the token is %+v", token)
	}
	b.until("!document.documentElement.outerHTML.includes(%s)", token.SecretID)
	b.press("Show secret")
	b.see(token.SecretID)
	b.inspect("token")
	b.choose("#resource", "key")
	b.fill("#on", "app/secret")
	b.see("may not read", "policy app of role staff", "decides", "outranked")
	b.inspect("explain")
	b.press("Tokens")
	b.see("3 tokens", "role staff")
	b.until("!document.documentElement.outerHTML.includes(%s)", token.SecretID)
	b.inspect("tokens")

	// A Kubernetes method asks its host nothing until someone logs in.
	issuer := httptest.NewTLSServer(nil)
	t.Cleanup(issuer.Close)
	const reviewer = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJyZXZpZXdlciJ9.c2ln"
	config, err := json.Marshal(params{
		"Host": issuer.URL, "ServiceAccountJWT": reviewer, "CACert": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})),
	})
	must(t, err)
	createMethod := func(config string) {
		b.press("New auth method")
		b.fill("#Name", "pods")
		b.choose("#Type", "kubernetes")
		b.fill("#Config", config)
		b.press("Create")
	}
	b.press("Auth methods")
	createMethod("{")
	b.see("The change was refused", "Configuration: ")
	b.fill("#Config", string(config))
	b.press("Create")
	b.see("It holds a secret")
	b.until("!document.querySelector('#Config').checkVisibility()")
	b.fill("#MaxTokenTTL", "1h")
	b.press("Save")
	b.see("Saved")
	b.press("Show configuration")
	b.until("(e => e.checkVisibility() && e.value.includes(%s))(document.querySelector('#Config'))", reviewer)
	b.inspect("method")
	b.press("Auth methods")
	createMethod("{}")
	b.see("already exists")
	b.press("Cancel")
	b.press("Drop them")
	b.press("Binding rules")
	b.press("New binding rule")
	b.fill("#AuthMethod", "pods")
	b.choose("#BindType", "templated-policy")
	b.fill("#BindName", "builtin/service")
	b.fill("#BindVars", "${serviceaccount.name}")
	b.press("Create")
	b.see("Delete")
	b.choose("#BindType", "join")
	b.fill("#BindName", "worker-*")
	b.until("(e => (e.value = '', e.dispatchEvent(new Event('input'))))(document.querySelector('#BindVars'))")
	b.press("Save")
	b.see("Saved")
	b.press("Binding rules")
	b.see("join worker-*", "always")
	b.inspect("rules")

	for _, object := range [][4]string{
		{"Binding rules", "join worker-*", "binding rule", "keep what they have"}, {"Auth methods", "pods", "auth method", "Its 0 binding rules and the 0 tokens"},
		{"Policies", "app", "policy", "0 tokens and 1 role will lose its rules"}, {"Roles", "staff", "role", "1 token will lose it"}, {"Tokens", "Deploy bot", "token", "loses access"},
	} {
		b.press(object[0])
		b.press(object[1])
		b.press("Delete")
		b.see(object[3])
		b.press("Delete " + object[2])
		b.see("New " + object[2])
		b.until("![...document.querySelectorAll('tbody a')].some(a => a.textContent === %s)", object[1])
	}

	reader, _, err := acl.TokenCreate(&api.ACLToken{Description: "Auditor", Policies: []*api.ACLLink{{Name: "builtin/global-read-only"}}}, nil)
	must(t, err)
	b.press("Sign out")
	b.signIn("Sign in", reader.SecretID)
	b.see("Anonymous Token")
	b.seeNo("New token")
	b.press("Initial Management Token")
	b.see("You may not change this token", "shown only to tokens with acl:write")
	b.askedWithout(root, token.SecretID, reader.SecretID)
}
