package securitycmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
)

// aclMaxInput leaves room for rules saved as UTF-16.
const aclMaxInput = 2*acl.MaxRules + 2

func aclCommands() []command.Command {
	return slices.Concat(aclMethodCommands(), aclTemplateCommands(), loginCommands(), []command.Command{
		{Name: "acl bootstrap", Args: "[SECRET-FILE]", Summary: "Create the first management token", Setup: aclBootstrap,
			Help: "It works once. To choose the secret, name a file that holds a UUID, or - for standard input."},
		{Name: "acl set-agent-token", Args: "TYPE TOKEN", Summary: "Set one of the agent's own tokens", Setup: aclSetAgentToken,
			Help: "TYPE is default, agent, dns, replication, recovery or config_file_service_registration.\nTOKEN may be @FILE, or - for standard input."},
		{Name: "acl policy create", Summary: "Create a policy", Setup: aclPolicyWrite(true),
			Help: "  agent acl policy create -name readers -rules @rules.hcl"},
		{Name: "acl policy update", Summary: "Change a policy", Setup: aclPolicyWrite(false)},
		{Name: "acl policy read", Summary: "Show a policy", Setup: aclPolicies().read},
		{Name: "acl policy list", Summary: "List the policies", Setup: aclPolicies().list},
		{Name: "acl policy delete", Summary: "Delete a policy", Setup: aclPolicies().delete},
		{Name: "acl role create", Summary: "Create a role", Setup: aclRoleWrite(true),
			Help: "  agent acl role create -name web -policy-name readers -service-identity web"},
		{Name: "acl role update", Summary: "Change a role", Setup: aclRoleWrite(false)},
		{Name: "acl role read", Summary: "Show a role", Setup: aclRoles().read},
		{Name: "acl role list", Summary: "List the roles", Setup: aclRoles().list},
		{Name: "acl role delete", Summary: "Delete a role", Setup: aclRoles().delete},
		{Name: "acl token create", Summary: "Create a token", Setup: aclTokenCreate,
			Help: "  agent acl token create -description 'node web-1' -node-identity web-1:dc1"},
		{Name: "acl token update", Summary: "Change a token", Setup: aclTokenUpdate,
			Help: "Options such as -policy-name replace that kind of link, and -append-policy-name adds to it.\nKinds that no option names are kept."},
		{Name: "acl token clone", Summary: "Copy a token under a new secret", Setup: aclTokenClone},
		{Name: "acl token read", Summary: "Show a token", Setup: aclTokenRead},
		{Name: "acl token list", Summary: "List the tokens", Setup: aclTokens().list},
		{Name: "acl token delete", Summary: "Delete a token", Setup: aclTokens().delete},
	})
}

// aclText returns a value given as itself, as @FILE, or as - for standard input.
func aclText(env *command.Env, value string) (string, error) {
	if file, ok := strings.CutPrefix(value, "@"); ok {
		return textenc.ReadFile(file, aclMaxInput)
	}
	if value != "-" {
		return value, nil
	}
	data, err := io.ReadAll(io.LimitReader(env.Stdin, aclMaxInput+1))
	if err != nil {
		return "", err
	}
	if len(data) > aclMaxInput {
		return "", fmt.Errorf("standard input has more than %d bytes", aclMaxInput)
	}
	return textenc.Decode(data)
}

func aclBootstrap(fs *flag.FlagSet) command.Action {
	out := aclOutputFlags(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 1); err != nil {
			return err
		}
		var body struct{ BootstrapSecret string }
		if len(args) == 1 {
			source := args[0]
			if source != "-" {
				source = "@" + strings.TrimPrefix(source, "@")
			}
			secret, err := aclText(env, source)
			if err != nil {
				return err
			}
			if body.BootstrapSecret = strings.TrimSpace(secret); body.BootstrapSecret == "" {
				return errors.New("the secret is empty; give a UUID, or no argument for a random one")
			}
		}
		return aclTokens().put(ctx, env, api, out, "/v1/acl/bootstrap", apiclient.JSON(body))
	})
}

func aclSetAgentToken(fs *flag.FlagSet) command.Action {
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 2, 2); err != nil {
			return err
		}
		token, err := aclText(env, args[1])
		if err != nil {
			return err
		}
		kind := args[0]
		if kind == "recovery" || kind == "master" {
			kind = "agent_recovery"
		}
		body := apiclient.JSON(struct{ Token string }{strings.TrimSpace(token)})
		if err := api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/token/" + kind, Body: body}); err != nil {
			return err
		}
		fmt.Fprintf(env.Stdout, "ACL token %q set successfully\n", args[0])
		return nil
	})
}

// aclKind is what the verbs need to know about a kind of object.
type aclKind[T any] struct {
	// title, one and many are the words in messages and routes.
	title, one, many string
	id               func(*T) string
	show, showInList func(w *aclPrinter, object *T)
}

func aclTokens() aclKind[model.ACLToken] {
	return aclKind[model.ACLToken]{"Token", "token", "tokens", func(t *model.ACLToken) string { return t.AccessorID }, (*aclPrinter).token, (*aclPrinter).tokenInList}
}

func aclPolicies() aclKind[model.ACLPolicy] {
	return aclKind[model.ACLPolicy]{"Policy", "policy", "policies", func(p *model.ACLPolicy) string { return p.ID }, (*aclPrinter).policy, (*aclPrinter).policyInList}
}

func aclRoles() aclKind[model.ACLRole] {
	return aclKind[model.ACLRole]{"Role", "role", "roles", func(r *model.ACLRole) string { return r.ID }, (*aclPrinter).role, (*aclPrinter).roleInList}
}

func (k aclKind[T]) path(id string) string { return strings.TrimSuffix("/v1/acl/"+k.one+"/"+id, "/") }

// aclTarget names an existing object.
type aclTarget struct{ id, name string }

func (k aclKind[T]) targetFlags(fs *flag.FlagSet) *aclTarget {
	t := &aclTarget{}
	if k.one != "auth-method" {
		fs.StringVar(&t.id, "id", "", "the "+k.one+"'s `ID`, or a unique prefix of it")
	}
	if k.one == "token" {
		fs.StringVar(&t.id, "accessor-id", "", "the same `ID` as -id")
	} else if k.one != "binding-rule" {
		fs.StringVar(&t.name, "name", "", "the "+k.one+"'s `name`")
	}
	return t
}

// fullID completes an ID prefix.
func (k aclKind[T]) fullID(ctx context.Context, api *apiclient.Client, prefix string) (string, error) {
	switch {
	case prefix == "" && k.one == "token":
		return "", command.UsageError("give -accessor-id")
	case prefix == "" && k.one == "auth-method":
		return "", command.UsageError("give -name")
	case prefix == "" && k.one == "binding-rule":
		return "", command.UsageError("give -id")
	case prefix == "":
		return "", command.UsageError("give -id or -name")
	case prefix == "anonymous" && k.one == "token":
		return model.ACLAnonymousID, nil
	case prefix == "global-management" && k.one == "policy":
		return model.ACLManagementPolicyID, nil
	case len(prefix) == len(model.ACLAnonymousID):
		return prefix, nil
	}
	all, err := apiclient.Get[[]*T](ctx, api, "/v1/acl/"+k.many, nil)
	if err != nil {
		return "", err
	}
	var found []string
	for _, object := range all {
		if id := k.id(object); strings.HasPrefix(id, strings.ToLower(prefix)) {
			found = append(found, id)
		}
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%d %s have an ID that starts with %.8q; see 'agent acl %s list'", len(found), k.many, prefix, k.one)
	}
	return found[0], nil
}

func (k aclKind[T]) find(ctx context.Context, api *apiclient.Client, t aclTarget) (*T, error) {
	rest := "name/" + t.name
	if k.one == "auth-method" {
		rest = t.name
	}
	if t.id != "" || t.name == "" {
		var err error
		if rest, err = k.fullID(ctx, api, t.id); err != nil {
			return nil, err
		}
	}
	return apiclient.Get[*T](ctx, api, k.path(rest), nil)
}

func (k aclKind[T]) print(env *command.Env, out aclOutput, object *T) error {
	if *out.asJSON {
		return command.PrintJSON(env.Stdout, object)
	}
	k.show(out.printer(env), object)
	return nil
}

func (k aclKind[T]) put(ctx context.Context, env *command.Env, api *apiclient.Client, out aclOutput, path string, body io.Reader) error {
	object, _, err := apiclient.Call[T](ctx, api, apiclient.Request{Method: http.MethodPut, Path: path, Body: body})
	if err != nil {
		return err
	}
	return k.print(env, out, &object)
}

// aclWithAPI is withAPI for verbs that take no arguments.
func aclWithAPI(fs *flag.FlagSet, act func(context.Context, *command.Env, *apiclient.Client) error) command.Action {
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		return act(ctx, env, api)
	})
}

func (k aclKind[T]) read(fs *flag.FlagSet) command.Action {
	target, out := k.targetFlags(fs), aclOutputFlags(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		object, err := k.find(ctx, api, *target)
		if err != nil {
			return err
		}
		return k.print(env, out, object)
	})
}

func (k aclKind[T]) list(fs *flag.FlagSet) command.Action {
	out := aclOutputFlags(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		return k.printAll(ctx, env, api, out, nil)
	})
}

func (k aclKind[T]) printAll(ctx context.Context, env *command.Env, api *apiclient.Client, out aclOutput, query url.Values) error {
	all, err := apiclient.Get[[]*T](ctx, api, "/v1/acl/"+k.many, query)
	if err != nil {
		return err
	}
	if *out.asJSON {
		return command.PrintJSON(env.Stdout, all)
	}
	for _, object := range all {
		k.showInList(out.printer(env), object)
	}
	return nil
}

func (k aclKind[T]) delete(fs *flag.FlagSet) command.Action {
	target := k.targetFlags(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		// The API takes a mistyped ID for one that is already deleted, so it is looked up first.
		object, err := k.find(ctx, api, *target)
		if err != nil {
			return err
		}
		if err := api.Exec(ctx, apiclient.Request{Method: http.MethodDelete, Path: k.path(k.id(object))}); err != nil {
			return err
		}
		fmt.Fprintf(env.Stdout, "%s %q deleted successfully\n", k.title, k.id(object))
		return nil
	})
}
