package consuldata

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"example.com/muster/internal/model"
)

// AuthMethod is an ACL auth method.
type AuthMethod struct {
	Tenancy
	Name, Type, DisplayName, Description, TokenLocality string
	MaxTokenTTL                                         model.Duration
	// Config is whatever JSON the operator gave.
	Config map[string]any
	model.RaftIndex
}

// BindingRule is an ACL binding rule.
type BindingRule struct {
	Tenancy
	ID, Description, AuthMethod, Selector, BindType, BindName string
	BindVars                                                  model.ACLTemplateVariables
	model.RaftIndex
}

// method takes a method with all its rules or not at all, since a rule may bind a role that denies.
// The rules come first for the same reason.
func (c *converter) method(m *AuthMethod, rules []*BindingRule) {
	config, err := json.Marshal(forJSON(m.Config))
	out := &model.ACLAuthMethod{
		Name: m.Name, Type: m.Type, DisplayName: m.DisplayName, Description: m.Description,
		MaxTokenTTL: m.MaxTokenTTL, TokenLocality: m.TokenLocality, Config: model.ACLAuthConfig(config),
	}
	if err != nil || cmp.Or(m.Check(), c.checks.Method(out)) != nil {
		c.report.Leave("auth methods that Muster cannot use (creating one says why), with their binding rules", m.Name)
		return
	}
	var objects []model.CopiedObject
	for _, r := range rules {
		rule := &model.ACLBindingRule{
			ID: strings.ToLower(r.ID), Description: r.Description, AuthMethod: m.Name,
			Selector: r.Selector, BindType: r.BindType, BindName: r.BindName, BindVars: r.BindVars,
		}
		if err := cmp.Or(r.Check(), c.checks.Rule(out, rule)); err != nil {
			c.report.Refuse("binding rule %.64q of auth method %.128q: %v", r.ID, m.Name, err)
			return
		}
		objects = append(objects, model.CopiedObject{CopyVersion: version(model.CopyBindingRule, rule.ID, r.RaftIndex), BindingRule: rule})
	}
	c.rest = append(c.rest, objects...)
	c.rest = append(c.rest, model.CopiedObject{CopyVersion: version(model.CopyAuthMethod, strings.ToLower(m.Name), m.RaftIndex), AuthMethod: out})
	c.report.Take("auth methods", 1)
	c.report.Take("binding rules", len(rules))
}

// forJSON gives text keys to the maps that msgpack has decoded.
func forJSON(value any) any {
	switch v := value.(type) {
	case map[string]any:
		out := make(map[string]any, len(v))
		for key, item := range v {
			out[key] = forJSON(item)
		}
		return out
	case map[any]any:
		out := make(map[string]any, len(v))
		for key, item := range v {
			out[fmt.Sprint(key)] = forJSON(item)
		}
		return out
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = forJSON(item)
		}
		return out
	case []byte:
		return string(v)
	}
	return value
}
