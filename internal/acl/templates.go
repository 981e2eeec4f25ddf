package acl

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// TemplateVariable stands for the name in a template's text.
const TemplateVariable = "{{.Name}}"

const nameSchema = `{"type": "object", "properties": {"name": {"type": "string", "minLength": 1}}, "required": ["name"]}`

func block(rule, name string, level Level) string {
	return fmt.Sprintf("%s %q {\n  policy = %q\n}\n", rule, name, level)
}

// templates is never changed. The texts that hold a name are only shown: identityPolicy grants the same, from data.
var templates = func() []model.ACLTemplate {
	nodes, services := block("node_prefix", "", LevelRead), block("service_prefix", "", LevelRead)
	nomad := block("agent_prefix", "", LevelRead) + nodes + block("service_prefix", "", LevelWrite)
	return []model.ACLTemplate{{
		TemplateName: model.ACLTemplateDNS, Description: "Lets a token answer DNS queries.",
		Template: nodes + services + block("query_prefix", "", LevelRead),
	}, {
		TemplateName: model.ACLTemplateNode, Description: "Lets an agent keep its node in the catalog.", Schema: nameSchema,
		Template: block("node", TemplateVariable, LevelWrite) + services,
	}, {
		TemplateName: model.ACLTemplateNomadClient, Description: "Lets a Nomad client register services and read keys.",
		Template: nomad + block("key_prefix", "", LevelRead),
	}, {
		TemplateName: model.ACLTemplateNomadServer, Description: "Lets a Nomad server register services and manage ACLs.",
		Template: "acl = \"write\"\n" + nomad,
	}, {
		TemplateName: model.ACLTemplateService, Description: "Lets a service register itself and discover others.", Schema: nameSchema,
		Template: block("service", TemplateVariable, LevelWrite) + block("service", TemplateVariable+"-sidecar-proxy", LevelWrite) + services + nodes,
	}}
}()

// Templates lists the templated policies by name.
func Templates() []model.ACLTemplate { return slices.Clone(templates) }

// Template returns a templated policy. Its error names those that exist.
func Template(name string) (model.ACLTemplate, error) {
	var names []string
	for _, t := range templates {
		if t.TemplateName == name {
			return t, nil
		}
		names = append(names, t.TemplateName)
	}
	return model.ACLTemplate{}, rpc.Errorf(rpc.Invalid, "Muster has no templated policy %.64q; use one of %s, or write the rules as a policy", name, strings.Join(names, ", "))
}

// CheckTemplate is Template, and also requires a valid name if the template takes one.
func CheckTemplate(name string, vars model.ACLTemplateVariables) (model.ACLTemplate, error) {
	t, err := Template(name)
	if err == nil && t.Schema != "" && !ValidIdentity(vars.Name) {
		err = rpc.Errorf(rpc.Invalid, "Templated policy %s needs the variable name, of letters, digits, '.', '-' and '_'", name)
	}
	return t, err
}

// FixedTemplate returns the rules of a templated policy that takes no name.
func FixedTemplate(name string) (model.ACLRules, bool) {
	t, err := Template(name)
	if err != nil || t.Schema != "" {
		return model.ACLRules{}, false
	}
	sum := sha256.Sum256([]byte(t.Template))
	return model.ACLRules{Hash: sum[:], Rules: t.Template}, true
}

// ValidName reports whether name has 1 to limit ASCII letters, digits, '-' and '_', and nothing else.
func ValidName(name string, limit int) bool {
	return name != "" && len(name) <= limit && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '-' && r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}

// MaxName bounds the name of a role or an identity.
const MaxName = 256

// ValidIdentity also allows the dots of host names.
func ValidIdentity(name string) bool { return ValidName(strings.ReplaceAll(name, ".", "-"), MaxName) }

// ReadOnlyPolicyName is the one policy name that is not a ValidName.
const ReadOnlyPolicyName = "builtin/global-read-only"
