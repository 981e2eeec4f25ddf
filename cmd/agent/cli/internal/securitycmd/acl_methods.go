package securitycmd

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func aclMethodCommands() []command.Command {
	return []command.Command{
		{Name: "acl auth-method create", Summary: "Create an auth method", Setup: aclMethodWrite(true),
			Help: "  agent acl auth-method create -name ci -type jwt -max-token-ttl 1h -config @ci.json"},
		{Name: "acl auth-method update", Summary: "Change an auth method", Setup: aclMethodWrite(false)},
		{Name: "acl auth-method read", Summary: "Show an auth method", Setup: aclMethods().read},
		{Name: "acl auth-method list", Summary: "List the auth methods", Setup: aclMethods().list},
		{Name: "acl auth-method delete", Summary: "Delete an auth method, with its rules and tokens", Setup: aclMethods().delete},
		{Name: "acl binding-rule create", Summary: "Create a binding rule", Setup: aclRuleWrite(true),
			Help: "  agent acl binding-rule create -method ci -selector 'value.team == web' -bind-type service -bind-name '${value.app}'"},
		{Name: "acl binding-rule update", Summary: "Change a binding rule", Setup: aclRuleWrite(false)},
		{Name: "acl binding-rule read", Summary: "Show a binding rule", Setup: aclRules().read},
		{Name: "acl binding-rule list", Summary: "List the binding rules", Setup: aclRuleList},
		{Name: "acl binding-rule delete", Summary: "Delete a binding rule", Setup: aclRules().delete},
	}
}

func aclMethods() aclKind[model.ACLAuthMethod] {
	return aclKind[model.ACLAuthMethod]{"Auth method", "auth-method", "auth-methods", func(m *model.ACLAuthMethod) string { return m.Name }, (*aclPrinter).method, (*aclPrinter).methodInList}
}

func aclRules() aclKind[model.ACLBindingRule] {
	return aclKind[model.ACLBindingRule]{"Binding rule", "binding-rule", "binding-rules", func(r *model.ACLBindingRule) string { return r.ID }, (*aclPrinter).rule, (*aclPrinter).ruleInList}
}

// aclSetter returns a function that copies an option's value, if it was given or nothing is to be kept.
func aclSetter(fs *flag.FlagSet, noMerge bool) func(field *string, option string) {
	return func(field *string, option string) {
		if noMerge || aclGiven(fs, option) {
			*field = fs.Lookup(option).Value.String()
		}
	}
}

func aclMethodWrite(create bool) func(*flag.FlagSet) command.Action {
	return func(fs *flag.FlagSet) command.Action {
		k, out := aclMethods(), aclOutputFlags(fs)
		target, noMerge := aclWriteFlags(fs, k, create)
		kind := fs.String("type", "", "the `type`: jwt, kubernetes or aws-iam")
		ttl := fs.Duration("max-token-ttl", 0, "how long its tokens last (default: until logout)")
		fs.String("description", "", "a `description`")
		fs.String("display-name", "", "a `name` for people")
		fs.String("token-locality", "", "the `kind` of its tokens: local (default) or global")
		fs.String("config", "", "the whole config as `JSON`, or @FILE, or - for standard input")
		fs.String("kubernetes-host", "", "the API server's `URL`")
		fs.String("kubernetes-ca-cert", "", "the API server's CA in `PEM`, or @FILE")
		fs.String("kubernetes-service-account-jwt", "", "a `token` that may review tokens and get service accounts, or @FILE")
		return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
			m, err := aclBase(ctx, api, k, *target, create)
			if err != nil {
				return err
			}
			path, set := k.path(m.Name), aclSetter(fs, *noMerge)
			if m.Name, m.Type = cmp.Or(m.Name, target.name), cmp.Or(*kind, m.Type); m.Type == "" {
				return command.UsageError("give -type: jwt, kubernetes or aws-iam")
			}
			set(&m.Description, "description")
			set(&m.DisplayName, "display-name")
			set(&m.TokenLocality, "token-locality")
			if *noMerge || aclGiven(fs, "max-token-ttl") {
				m.MaxTokenTTL = model.Duration(*ttl)
			}
			if *noMerge {
				m.Config = ""
			}
			if err := aclMethodConfig(fs, env, m); err != nil {
				return err
			}
			return k.put(ctx, env, api, out, path, apiclient.JSON(m))
		})
	}
}

// aclMethodConfig applies -config, and then the -kubernetes options.
func aclMethodConfig(fs *flag.FlagSet, env *command.Env, m *model.ACLAuthMethod) error {
	if aclGiven(fs, "config") {
		text, err := aclText(env, fs.Lookup("config").Value.String())
		if err != nil {
			return err
		}
		if err := json.Unmarshal([]byte(text), &m.Config); err != nil {
			return fmt.Errorf("-config must be a JSON object, or @FILE: %w", err)
		}
	}
	config, configErr := m.Config.Kubernetes()
	for option, field := range map[string]*string{
		"kubernetes-host": &config.Host, "kubernetes-ca-cert": &config.CACert, "kubernetes-service-account-jwt": &config.ServiceAccountJWT,
	} {
		if !aclGiven(fs, option) {
			continue
		}
		if m.Type != model.ACLAuthKubernetes {
			return command.UsageError("the -kubernetes options are only for -type kubernetes")
		}
		text, err := aclText(env, fs.Lookup(option).Value.String())
		if err = cmp.Or(configErr, err); err != nil {
			return err
		}
		*field = strings.TrimSpace(text)
		m.Config = model.NewACLAuthConfig(config)
	}
	return nil
}

func aclRuleWrite(create bool) func(*flag.FlagSet) command.Action {
	return func(fs *flag.FlagSet) command.Action {
		k, out := aclRules(), aclOutputFlags(fs)
		var target *aclTarget
		method, noMerge := new(string), new(bool)
		if create {
			fs.StringVar(method, "method", "", "`name` of the auth method")
		} else {
			target, noMerge = aclWriteFlags(fs, k, false)
		}
		fs.String("description", "", "a `description`")
		fs.String("selector", "", "an `expression` that says which identities the rule is for (default: all)")
		fs.String("bind-type", model.ACLBindService, "the `kind` of thing given: service, node, role, policy, templated-policy, or join for attested joining")
		fs.String("bind-name", "", "its `name`, which may hold ${attribute}")
		vars := pairsFlag(fs, "bind-vars", "the templated policy's variable, as `name=VALUE`; it may hold ${attribute}")
		return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) (err error) {
			rule := &model.ACLBindingRule{AuthMethod: *method}
			if create && *method == "" {
				return command.UsageError("give -method")
			}
			if !create {
				if rule, err = k.find(ctx, api, *target); err != nil {
					return err
				}
			}
			set := aclSetter(fs, create || *noMerge)
			set(&rule.Description, "description")
			set(&rule.Selector, "selector")
			set(&rule.BindType, "bind-type")
			set(&rule.BindName, "bind-name")
			if *noMerge || rule.BindType != model.ACLBindTemplate {
				rule.BindVars.Name = ""
			}
			for key, value := range vars {
				if rule.BindVars.Name = value; !strings.EqualFold(key, "name") {
					return command.UsageError("the only variable is name, as in -bind-vars 'name=${value.app}'")
				}
			}
			return k.put(ctx, env, api, out, k.path(rule.ID), apiclient.JSON(rule))
		})
	}
}

func aclRuleList(fs *flag.FlagSet) command.Action {
	method, out := fs.String("method", "", "list only the rules of the auth method with this `name`"), aclOutputFlags(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		return aclRules().printAll(ctx, env, api, out, url.Values{"authmethod": {*method}})
	})
}

func (p *aclPrinter) methodFields(m *model.ACLAuthMethod) {
	p.field("Type", m.Type)
	p.optional("DisplayName", m.DisplayName)
	p.field("Description", m.Description)
	if m.MaxTokenTTL != 0 {
		p.field("MaxTokenTTL", m.MaxTokenTTL.String())
	}
	p.optional("TokenLocality", m.TokenLocality)
	p.metadata(nil, m.RaftIndex)
}

func (p *aclPrinter) method(m *model.ACLAuthMethod) {
	p.width = len("TokenLocality: ")
	p.field("Name", m.Name)
	p.methodFields(m)
	p.line("Config:")
	text, _ := json.MarshalIndent(m.Config, "", "  ") // it was decoded from JSON
	fmt.Fprintf(p.w, "%s\n", text)
}

func (p *aclPrinter) methodInList(m *model.ACLAuthMethod) {
	p.line("%s:", m.Name)
	p.indent, p.width = "   ", len("TokenLocality: ")
	p.methodFields(m)
}

func (p *aclPrinter) ruleFields(r *model.ACLBindingRule) {
	p.field("AuthMethod", r.AuthMethod)
	p.field("Description", r.Description)
	p.field("BindType", r.BindType)
	p.field("BindName", r.BindName)
	if r.BindVars.Name != "" {
		p.field("BindVars", "name="+r.BindVars.Name)
	}
	p.field("Selector", r.Selector)
	p.metadata(nil, r.RaftIndex)
}

func (p *aclPrinter) rule(r *model.ACLBindingRule) {
	p.field("ID", r.ID)
	p.ruleFields(r)
}

func (p *aclPrinter) ruleInList(r *model.ACLBindingRule) {
	p.line("%s:", r.ID)
	p.indent = "   "
	p.ruleFields(r)
}
