package securitycmd

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/url"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
)

func aclGiven(fs *flag.FlagSet, name string) (given bool) {
	fs.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

// aclLinkFlags are the options that name policies, roles and identities.
type aclLinkFlags struct {
	policyIDs, policyNames, roleIDs, roleNames, services, nodes command.ListFlag
	templates                                                   []model.ACLTemplatedPolicy
}

// aclDeclareLinks declares the options with prefix in front of each name.
func aclDeclareLinks(fs *flag.FlagSet, prefix string, roles bool) *aclLinkFlags {
	f := &aclLinkFlags{}
	fs.Var(&f.policyIDs, prefix+"policy-id", "`ID` of a policy (repeatable)")
	fs.Var(&f.policyNames, prefix+"policy-name", "`name` of a policy (repeatable)")
	if roles {
		fs.Var(&f.roleIDs, prefix+"role-id", "`ID` of a role (repeatable)")
		fs.Var(&f.roleNames, prefix+"role-name", "`name` of a role (repeatable)")
	}
	fs.Var(&f.services, prefix+"service-identity", "a service `identity`, as NAME or NAME:DC1,DC2 (repeatable)")
	fs.Var(&f.nodes, prefix+"node-identity", "a node `identity`, as NAME:DC (repeatable)")
	fs.Func(prefix+"templated-policy", "`name` of a templated policy, such as builtin/service", func(name string) error {
		f.templates = append(f.templates, model.ACLTemplatedPolicy{TemplateName: name})
		return nil
	})
	return f
}

// aclNameVariable declares -var, which fills in the templated policies.
func aclNameVariable(fs *flag.FlagSet) *string {
	name := new(string)
	fs.Func("var", "the templated policy's `variable`, as name:VALUE", func(v string) error {
		value, ok := strings.CutPrefix(v, "name:")
		if !ok || *name != "" {
			return fmt.Errorf("give one variable, as name:VALUE")
		}
		*name = value
		return nil
	})
	return name
}

// resolve returns a token that holds what the options name.
func (f *aclLinkFlags) resolve(ctx context.Context, api *apiclient.Client, variable string) (t model.ACLToken, err error) {
	if t.Policies, err = aclPolicies().links(ctx, api, f.policyIDs, f.policyNames); err != nil {
		return t, err
	}
	if t.Roles, err = aclRoles().links(ctx, api, f.roleIDs, f.roleNames); err != nil {
		return t, err
	}
	for _, text := range f.services {
		name, datacenters, _ := strings.Cut(text, ":")
		list := strings.FieldsFunc(datacenters, func(r rune) bool { return r == ',' || r == ' ' })
		t.ServiceIdentities = append(t.ServiceIdentities, model.ACLServiceIdentity{ServiceName: name, Datacenters: list})
	}
	for _, text := range f.nodes {
		name, datacenter, _ := strings.Cut(text, ":")
		if datacenter == "" {
			return t, command.UsageError(fmt.Sprintf("-node-identity %q needs its datacenter, as in %s:dc1", text, name))
		}
		t.NodeIdentities = append(t.NodeIdentities, model.ACLNodeIdentity{NodeName: name, Datacenter: datacenter})
	}
	for _, template := range f.templates {
		if _, fixed := acl.FixedTemplate(template.TemplateName); !fixed {
			template.TemplateVariables.Name = variable
		}
		t.TemplatedPolicies = append(t.TemplatedPolicies, template)
	}
	return t, nil
}

func (k aclKind[T]) links(ctx context.Context, api *apiclient.Client, ids, names []string) (links []model.ACLLink, _ error) {
	for _, name := range names {
		links = append(links, model.ACLLink{Name: name})
	}
	for _, prefix := range ids {
		id, err := k.fullID(ctx, api, prefix)
		if err != nil {
			return nil, err
		}
		links = append(links, model.ACLLink{ID: id})
	}
	return links, nil
}

// aclBase returns what a create or update starts from. With -id, -name renames.
func aclBase[T any](ctx context.Context, api *apiclient.Client, k aclKind[T], target aclTarget, create bool) (*T, error) {
	if !create {
		return k.find(ctx, api, target)
	}
	if target.name == "" {
		return nil, command.UsageError("give -name")
	}
	return new(T), nil
}

func aclWriteFlags[T any](fs *flag.FlagSet, k aclKind[T], create bool) (target *aclTarget, noMerge *bool) {
	if !create {
		return k.targetFlags(fs), fs.Bool("no-merge", false, "clear what the options do not give, instead of keeping it")
	}
	target = &aclTarget{}
	fs.StringVar(&target.name, "name", "", "the new "+k.one+"'s `name`")
	return target, new(bool)
}

func aclPolicyWrite(create bool) func(*flag.FlagSet) command.Action {
	return func(fs *flag.FlagSet) command.Action {
		k, out := aclPolicies(), aclOutputFlags(fs)
		target, noMerge := aclWriteFlags(fs, k, create)
		description := fs.String("description", "", "a `description`")
		rules := fs.String("rules", "", "the `rules` in HCL or JSON, or @FILE, or - for standard input")
		var datacenters command.ListFlag
		fs.Var(&datacenters, "valid-datacenter", "a `datacenter` in which the policy applies (repeatable; default all)")
		return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
			p, err := aclBase(ctx, api, k, *target, create)
			if err != nil {
				return err
			}
			if p.Name = cmp.Or(target.name, p.Name); *noMerge || aclGiven(fs, "description") {
				p.Description = *description
			}
			if *noMerge || len(datacenters) > 0 {
				p.Datacenters = datacenters
			}
			if *noMerge || aclGiven(fs, "rules") {
				if p.Rules, err = aclText(env, *rules); err != nil {
					return err
				}
			}
			return k.put(ctx, env, api, out, k.path(p.ID), apiclient.JSON(p))
		})
	}
}

func aclRoleWrite(create bool) func(*flag.FlagSet) command.Action {
	return func(fs *flag.FlagSet) command.Action {
		k, out := aclRoles(), aclOutputFlags(fs)
		target, noMerge := aclWriteFlags(fs, k, create)
		description := fs.String("description", "", "a `description`")
		links, variable := aclDeclareLinks(fs, "", false), aclNameVariable(fs)
		return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
			role, err := aclBase(ctx, api, k, *target, create)
			if err != nil {
				return err
			}
			given, err := links.resolve(ctx, api, *variable)
			if err != nil {
				return err
			}
			if role.Name = cmp.Or(target.name, role.Name); *noMerge || aclGiven(fs, "description") {
				role.Description = *description
			}
			if *noMerge {
				role.ACLPrivileges = model.ACLPrivileges{}
			}
			role.Policies = append(role.Policies, given.Policies...)
			role.ServiceIdentities = append(role.ServiceIdentities, given.ServiceIdentities...)
			role.NodeIdentities = append(role.NodeIdentities, given.NodeIdentities...)
			role.TemplatedPolicies = append(role.TemplatedPolicies, given.TemplatedPolicies...)
			return k.put(ctx, env, api, out, k.path(role.ID), apiclient.JSON(role))
		})
	}
}

func aclTokenCreate(fs *flag.FlagSet) command.Action {
	k, out := aclTokens(), aclOutputFlags(fs)
	accessor := fs.String("accessor", "", "the accessor ID, a `UUID` (default: random)")
	secret := fs.String("secret", "", "the secret: a `UUID`, or @FILE, or - for standard input (default: random)")
	description := fs.String("description", "", "a `description`")
	local := fs.Bool("local", false, "make the token valid in this datacenter only")
	ttl := fs.Duration("expires-ttl", 0, "how long the token lasts (default: for ever)")
	links, variable := aclDeclareLinks(fs, "", true), aclNameVariable(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		t, err := links.resolve(ctx, api, *variable)
		if err != nil {
			return err
		}
		if len(t.Policies)+len(t.Roles)+len(t.ServiceIdentities)+len(t.NodeIdentities)+len(t.TemplatedPolicies) == 0 {
			return command.UsageError("give the token a policy, role or identity, for example with -policy-name")
		}
		text, err := aclText(env, *secret)
		if err != nil {
			return err
		}
		t.AccessorID, t.SecretID, t.Description, t.Local = *accessor, strings.TrimSpace(text), *description, *local
		return k.put(ctx, env, api, out, k.path(""), apiclient.JSON(struct {
			model.ACLToken
			ExpirationTTL model.Duration `json:",omitempty"`
		}{t, model.Duration(*ttl)}))
	})
}

func aclTokenUpdate(fs *flag.FlagSet) command.Action {
	k, out := aclTokens(), aclOutputFlags(fs)
	target := k.targetFlags(fs)
	description := fs.String("description", "", "a `description`")
	replace, add, variable := aclDeclareLinks(fs, "", true), aclDeclareLinks(fs, "append-", true), aclNameVariable(fs)
	merge := func(kind string) *bool {
		return fs.Bool("merge-"+kind, false, "add to the token's "+strings.ReplaceAll(kind, "-", " ")+" instead of replacing them")
	}
	policies, roles, services, nodes := merge("policies"), merge("roles"), merge("service-identities"), merge("node-identities")
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		t, err := k.find(ctx, api, *target)
		if err != nil {
			return err
		}
		given, givenErr := replace.resolve(ctx, api, *variable)
		added, addedErr := add.resolve(ctx, api, *variable)
		if err := cmp.Or(givenErr, addedErr); err != nil {
			return err
		}
		if aclGiven(fs, "description") {
			t.Description = *description
		}
		t.Policies = aclCombine(t.Policies, given.Policies, added.Policies, *policies)
		t.Roles = aclCombine(t.Roles, given.Roles, added.Roles, *roles)
		t.ServiceIdentities = aclCombine(t.ServiceIdentities, given.ServiceIdentities, added.ServiceIdentities, *services)
		t.NodeIdentities = aclCombine(t.NodeIdentities, given.NodeIdentities, added.NodeIdentities, *nodes)
		t.TemplatedPolicies = aclCombine(t.TemplatedPolicies, given.TemplatedPolicies, added.TemplatedPolicies, false)
		return k.put(ctx, env, api, out, k.path(t.AccessorID), apiclient.JSON(t))
	})
}

func aclCombine[T any](old, given, added []T, merge bool) []T {
	if len(given) > 0 && !merge {
		old = nil
	}
	return append(append(old, given...), added...)
}

func aclTokenClone(fs *flag.FlagSet) command.Action {
	k, out := aclTokens(), aclOutputFlags(fs)
	target := k.targetFlags(fs)
	description := fs.String("description", "", "the copy's `description` (default: the original's)")
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		id, err := k.fullID(ctx, api, target.id)
		if err != nil {
			return err
		}
		return k.put(ctx, env, api, out, k.path(id+"/clone"), apiclient.JSON(struct{ Description string }{*description}))
	})
}

func aclTokenRead(fs *flag.FlagSet) command.Action {
	k, out := aclTokens(), aclOutputFlags(fs)
	target := k.targetFlags(fs)
	self := fs.Bool("self", false, "show the token that this command is run with")
	expanded := fs.Bool("expanded", false, "show its roles and policies in full")
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		var t *model.ACLToken
		var err error
		if *self {
			t, err = apiclient.Get[*model.ACLToken](ctx, api, k.path("self"), nil)
		} else {
			t, err = k.find(ctx, api, *target)
		}
		if err != nil {
			return err
		}
		if !*expanded {
			return k.print(env, out, t)
		}
		full, err := apiclient.Get[model.ACLTokenExpanded](ctx, api, k.path(t.AccessorID), url.Values{"expanded": {"true"}})
		if err != nil {
			return err
		}
		if *out.asJSON {
			return command.PrintJSON(env.Stdout, full)
		}
		out.printer(env).expandedToken(&full)
		return nil
	})
}
