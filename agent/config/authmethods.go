package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
	"example.com/muster/server"
)

const maxCAFileSize = 256 * kib

func invalid(err error) error {
	if err != nil {
		return fmt.Errorf("is invalid: %w", err)
	}
	return nil
}

func parseSignedDuration(s string) (model.Duration, bool) {
	d, err := time.ParseDuration(s)
	return model.Duration(d), err == nil
}

func (l *loader) asAuthMethod(v value) (def model.ACLMethodDefinition, err error) {
	m, caFile := &def.Method, ""
	err = readDefinition(v, schema{
		readers: map[string]reader{
			"name":                text(&m.Name),
			"type":                text(&m.Type),
			"display_name":        text(&m.DisplayName),
			"description":         text(&m.Description),
			"max_token_ttl":       duration(&m.MaxTokenTTL),
			"token_locality":      text(&m.TokenLocality),
			"config":              set(&m.Config, asAuthConfig),
			"reviewer_token_file": path(&m.ReviewerTokenFile),
			"ca_cert_file":        path(&caFile),
			"binding_rule":        list(&def.Rules, asBindingRule),
		},
		aliases: map[string]string{"binding_rules": "binding_rule"},
	}, func() error {
		if m.Type != model.ACLAuthKubernetes && caFile+m.ReviewerTokenFile != "" {
			return errors.New("ca_cert_file and reviewer_token_file are for the type kubernetes")
		}
		if caFile != "" && l.offline {
			return nil
		}
		if err := addKubernetesCA(m, caFile); err != nil {
			return err
		}
		return server.CheckAuthMethod(def)
	})
	if err == nil && m.Name != "" {
		l.noteDefinition(v, "auth method", strings.ToLower(m.Name))
	}
	return def, err
}

func addKubernetesCA(m *model.ACLAuthMethod, file string) error {
	if file == "" {
		return nil
	}
	c, err := m.Config.Kubernetes()
	if err != nil {
		return err
	}
	if c.CACert, err = textenc.ReadFile(file, maxCAFileSize); err != nil {
		return fmt.Errorf("ca_cert_file cannot be read: %w", err)
	}
	m.Config = model.NewACLAuthConfig(c)
	return nil
}

func asBindingRule(v value) (r model.ACLBindingRule, err error) {
	err = readDefinition(v, schema{readers: map[string]reader{
		"description":    text(&r.Description),
		"selector":       text(&r.Selector),
		"bind_type":      text(&r.BindType),
		"bind_name":      text(&r.BindName),
		"bind_vars.name": text(&r.BindVars.Name),
	}}, func() error { return nil })
	return r, err
}

// asAuthConfig turns a block into the JSON that the API takes, whose reader knows each type's keys.
func asAuthConfig(v value) (model.ACLAuthConfig, error) {
	members, err := v.blockMembers()
	return model.ACLAuthConfig(jsonOf(&node{kind: kindBlock, members: members})), err
}

func jsonOf(n *node) string {
	quote := func(s string) string {
		text, _ := json.Marshal(s) // a string always encodes
		return string(text)
	}
	var parts []string
	members, err := value{node: n}.blockMembers()
	switch {
	case n.kind == kindNull:
		return "null"
	case err == nil && (n.kind == kindBlock || len(n.items) > 0):
		for _, m := range members {
			parts = append(parts, quote(m.key)+":"+jsonOf(m.value))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case n.kind == kindList:
		for _, item := range n.items {
			parts = append(parts, jsonOf(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case n.kind != kindString && json.Valid([]byte(n.text)):
		return n.text
	}
	return quote(n.text)
}

func (l *loader) resolveAuthMethods() {
	c := l.config
	c.AuthMethods = lastOfEach(c.AuthMethods, func(d *model.ACLMethodDefinition) string { return strings.ToLower(d.Method.Name) })
	switch {
	case len(c.AuthMethods) == 0:
	case !c.Server:
		l.caution("acl.auth_method", "is ignored: only servers install auth methods")
	case !c.ACL.Enabled && !l.offline:
		l.reject("acl.auth_method", "needs acl.enabled, or cluster_secret_file")
	}
}
