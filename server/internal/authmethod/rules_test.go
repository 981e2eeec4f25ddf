package authmethod

import (
	"fmt"
	"strings"
	"testing"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

type rules = []*model.ACLBindingRule

func rule(kind, name, selector string) *model.ACLBindingRule {
	return &model.ACLBindingRule{BindType: kind, BindName: name, Selector: selector}
}

func claiming(app string) Identity {
	return Identity{Values: map[string]string{"value.app": app, "value.other": "admin"}, Lists: map[string][]string{"list.groups": {"dev"}}}
}

func TestMatchingRulesAddUp(t *testing.T) {
	t.Parallel()
	template := rule("templated-policy", "builtin/node", "")
	template.BindVars.Name = "t-${value.app}"
	got := must(Bind(t.Context(), rules{
		rule("service", "${value.app}", `"app" in value`), rule("node", "n-${ value.app }", `dev in list.groups`), template,
		rule("role", "${value.app}-tasks", `value.app == "Web"`), rule("policy", acl.ReadOnlyPolicyName, ""), rule("templated-policy", "builtin/dns", ""),
		rule("role", "absent${value.absent}", ""), rule("service", "unmatched", `"app" not in value`), rule("service", "broken", `nonsense ==`), rule("join", "*", ""),
	}, claiming("Web"), "dc2"))
	const want = "{{[{ builtin/global-read-only}] [{web []}] [{n-web dc2}] [{builtin/node {t-web} []} {builtin/dns {} []}]} [{ web-tasks}]}"
	if fmt.Sprint(got) != want {
		t.Errorf("got  %v\nwant %s", got, want)
	}
}

func TestClaimsAreData(t *testing.T) {
	t.Parallel()
	for _, app := range []string{
		`x" { policy = "write" } key_prefix "`, `x" or value.other == "admin`, "${value.other}", "*", "web*", "a b", "a/b", acl.ReadOnlyPolicyName,
		"\u212Aafka", "a\x00", strings.Repeat("a", 257),
	} {
		for _, kind := range []string{"service", "node", "role", "policy"} {
			if got, err := Bind(t.Context(), rules{rule(kind, "${value.app}", "")}, claiming(app), "dc1"); !rpc.Is(err, rpc.Denied) {
				t.Errorf("the claim %q gives %v, %v", app, got, err)
			}
		}
		for _, node := range []string{"admin", "web-1", "kafka", app} {
			if Admit(rules{rule("join", "${value.app}", ""), rule("join", "${value.app}*", "")}, claiming(app), node) == nil {
				t.Errorf("the claim %q admits %q", app, node)
			}
		}
		for _, assertion := range []string{`value.app == "${node}"`, `not (value.app != "${node}")`, `value.app matches "^${node}$"`, `"${node}" in value.app`} {
			vars := map[string]string{"node": app, "segment": ""}
			if !must(Assert(assertion, claiming(app), vars)) || must(Assert(assertion, claiming("web"), vars)) {
				t.Errorf("%s is not a comparison with %q", assertion, app)
			}
		}
	}
}

func TestAJoinRuleSaysWhichNamesAnIdentityMayTake(t *testing.T) {
	t.Parallel()
	id := Identity{kind: model.ACLAuthAWS, Subject: "aws:1", Values: map[string]string{"entity_name": "web", "session_name": "i-0Abc"}}
	for _, tc := range []struct{ name, selector, node, refusal string }{
		{"${session_name}", "entity_name == web", "I-0ABC", ""},
		{"${session_name}", "", "i-0abcd", `binding rule 2: it allows only the name "i-0abc"`},
		{"${entity_name}.Prod-*", "", "web.prod-7.internal", ""},
		{"${entity_name}-*", "", "db-1", `only names that begin with "web-"`},
		{"*", "", "anything", ""},
		{"*", "", "", "no rule lets aws:1 join"},
		{"*", "entity_name == db", "n", `its selector "entity_name == db" does not match`},
		{"${entity_path}*", "", "n", `has no "entity_path"`},
	} {
		wantError(t, tc.name, Admit(rules{rule("node", "${session_name}", ""), rule("join", tc.name, tc.selector)}, id, tc.node), rpc.Denied, tc.refusal)
	}
	wantError(t, "login rules only", Admit(rules{rule("node", "n", "")}, id, "n"), rpc.Denied, "no binding rule of the type join")
}

func TestAFaultyRuleIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	m := awsMethod("http://127.0.0.1:0", model.ACLAWSConfig{})
	for want, r := range map[string]*model.ACLBindingRule{
		"":                         rule("join", "ip-${session_name}*", `account_id == "1" and entity_tags.team != x`),
		"no BindType":              rule("", "x", ""),
		"no BindName":              rule("role", "", ""),
		"unknown BindType":         rule("group", "x", ""),
		"Selector is invalid":      rule("role", "x", "entity_name = x"),
		"choose from account_id":   rule("role", "x", "serviceaccount.name == x"),
		"it has [account_id":       rule("role", "${entity_path}", ""),
		"not closed":               rule("role", "${entity_name", ""),
		"only between them":        rule("service", "-${entity_name}", ""),
		"only at the end":          rule("join", "*.example", ""),
		"needs the BindVars":       rule("templated-policy", "builtin/service", ""),
		"no templated policy":      rule("templated-policy", "${entity_name}", ""),
		"BindVars is only for the": {BindType: "role", BindName: "x", BindVars: model.ACLTemplateVariables{Name: "x"}},
	} {
		wantError(t, want, ValidateRule(m, r), rpc.Invalid, want)
	}
}

func FuzzBindName(f *testing.F) {
	f.Add("a-${value.app}", "web")
	f.Add("${value.app}${", "${value.other}")
	f.Fuzz(func(t *testing.T, text, claim string) {
		if name, err := bindName(rule("service", text, ""), claiming(claim)); err == nil && !acl.ValidIdentity(name) {
			t.Errorf("%q gives %q", text, name)
		}
	})
}
