package securitycmd

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func aclTemplateCommands() []command.Command {
	return []command.Command{
		{Name: "acl templated-policy list", Summary: "List the templated policies", Setup: aclTemplateList},
		{Name: "acl templated-policy read", Summary: "Show a templated policy", Setup: aclTemplateRead},
		{Name: "acl templated-policy preview", Summary: "Show the rules that a templated policy gives", Setup: aclTemplatePreview,
			Help: "  agent acl templated-policy preview -name builtin/service -var name:web"},
	}
}

func aclTemplateList(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		all, err := apiclient.Get[map[string]model.ACLTemplate](ctx, api, "/v1/acl/templated-policies", nil)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, all)
		}
		for _, name := range slices.Sorted(maps.Keys(all)) {
			fmt.Fprintln(env.Stdout, name)
		}
		return nil
	})
}

func aclTemplateRead(fs *flag.FlagSet) command.Action {
	name, asJSON := fs.String("name", "", "the templated policy's `name`"), command.FormatFlag(fs)
	meta := fs.Bool("meta", false, "show the schema and the template too")
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		if *name == "" {
			return command.UsageError("give -name")
		}
		t, err := apiclient.Get[model.ACLTemplate](ctx, api, "/v1/acl/templated-policy/name/"+*name, nil)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, t)
		}
		p, variables, example := &aclPrinter{w: env.Stdout, width: len("Input variables: ")}, "None", ""
		if t.Schema != "" {
			variables, example = "name (required)", " -var name:NAME"
		}
		p.field("Name", t.TemplateName)
		p.field("Description", t.Description)
		p.field("Input variables", variables)
		p.field("Example usage", "agent acl token create -templated-policy "+t.TemplateName+example)
		if *meta {
			p.optional("Schema", t.Schema)
			fmt.Fprintf(env.Stdout, "Raw Template:\n%s", t.Template)
		}
		return nil
	})
}

func aclTemplatePreview(fs *flag.FlagSet) command.Action {
	name, variable, out := fs.String("name", "", "the templated policy's `name`"), aclNameVariable(fs), aclOutputFlags(fs)
	return aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		if *name == "" {
			return command.UsageError("give -name")
		}
		policy, _, err := apiclient.Call[model.ACLPolicy](ctx, api, apiclient.Request{
			Method: http.MethodPost, Path: "/v1/acl/templated-policy/preview/" + *name, Body: apiclient.JSON(model.ACLTemplateVariables{Name: *variable}),
		})
		if err != nil {
			return err
		}
		return aclPolicies().print(env, out, &policy)
	})
}
