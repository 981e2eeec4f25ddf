package securitycmd

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

// aclOutput holds the options that shape what the acl verbs print.
type aclOutput struct{ asJSON, meta *bool }

func aclOutputFlags(fs *flag.FlagSet) aclOutput {
	return aclOutput{command.FormatFlag(fs), fs.Bool("meta", false, "show the hash and the raft indexes too")}
}

func (o aclOutput) printer(env *command.Env) *aclPrinter {
	return &aclPrinter{w: env.Stdout, meta: *o.meta, width: len("Create Index: ")}
}

// aclPrinter writes one object in Consul's layout, which scripts cut fields from.
type aclPrinter struct {
	w      io.Writer
	meta   bool
	width  int
	indent string
}

// line keeps a description from forging further lines or steering the terminal.
func (p *aclPrinter) line(format string, args ...any) {
	fmt.Fprintln(p.w, p.indent+strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf(format, args...)))
}

func (p *aclPrinter) field(name, value string) { p.line("%-*s%s", p.width, name+":", value) }

func (p *aclPrinter) optional(name, value string) {
	if value != "" {
		p.field(name, value)
	}
}

func (p *aclPrinter) metadata(hash []byte, index model.RaftIndex) {
	if p.meta {
		p.optional("Hash", fmt.Sprintf("%x", hash))
		p.field("Create Index", strconv.FormatUint(index.CreateIndex, 10))
		p.field("Modify Index", strconv.FormatUint(index.ModifyIndex, 10))
	}
}

func aclSection[T any](p *aclPrinter, title string, items []T, text func(T) string) {
	if len(items) > 0 {
		p.line("%s:", title)
	}
	for _, item := range items {
		p.line("   %s", text(item))
	}
}

func (p *aclPrinter) privileges(held *model.ACLPrivileges, roles []model.ACLLink) {
	link := func(l model.ACLLink) string { return l.ID + " - " + l.Name }
	in := func(list []string) string { return " (Datacenters: " + cmp.Or(strings.Join(list, ", "), "all") + ")" }
	aclSection(p, "Policies", held.Policies, link)
	aclSection(p, "Roles", roles, link)
	aclSection(p, "Service Identities", held.ServiceIdentities, func(id model.ACLServiceIdentity) string {
		return id.ServiceName + in(id.Datacenters)
	})
	aclSection(p, "Node Identities", held.NodeIdentities, func(id model.ACLNodeIdentity) string {
		return id.NodeName + " (Datacenter: " + id.Datacenter + ")"
	})
	aclSection(p, "Templated Policies", held.TemplatedPolicies, func(t model.ACLTemplatedPolicy) string {
		return strings.TrimSpace(t.TemplateName+" "+t.TemplateVariables.Name) + in(t.Datacenters)
	})
}

func (p *aclPrinter) token(t *model.ACLToken) {
	p.width = len("Expiration Time:  ")
	p.field("AccessorID", t.AccessorID)
	p.field("SecretID", t.SecretID)
	p.field("Description", t.Description)
	p.field("Local", strconv.FormatBool(t.Local))
	p.optional("Auth Method", t.AuthMethod)
	p.field("Create Time", t.CreateTime.String())
	if !t.ExpirationTime.IsZero() {
		p.field("Expiration Time", t.ExpirationTime.String())
	}
	p.metadata(t.Hash, t.RaftIndex)
	p.privileges(&t.ACLPrivileges, t.Roles)
}

func (p *aclPrinter) tokenInList(t *model.ACLToken) {
	p.token(t)
	p.line("")
}

func (p *aclPrinter) expandedToken(t *model.ACLTokenExpanded) {
	p.token(&t.ACLToken)
	p.field("Default Policy", t.AgentACLDefaultPolicy)
	p.field("Down Policy", t.AgentACLDownPolicy)
	for _, role := range t.ExpandedRoles {
		p.line("")
		p.line("=== Role ===")
		p.role(role)
	}
	for _, policy := range t.ExpandedPolicies {
		p.line("")
		p.line("=== Policy ===")
		p.policy(policy)
	}
}

func (p *aclPrinter) heading(id, name, description string, inList bool) {
	if inList {
		p.line("%s:", name)
		p.indent = "   "
	}
	p.field("ID", id)
	if !inList {
		p.field("Name", name)
	}
	p.field("Description", description)
}

func (p *aclPrinter) policyFields(policy *model.ACLPolicy, inList bool) {
	p.heading(policy.ID, policy.Name, policy.Description, inList)
	p.field("Datacenters", strings.Join(policy.Datacenters, ", "))
	p.metadata(policy.Hash, policy.RaftIndex)
}

func (p *aclPrinter) policy(policy *model.ACLPolicy) {
	p.policyFields(policy, false)
	fmt.Fprintf(p.w, "Rules:\n%s\n", policy.Rules)
}

func (p *aclPrinter) policyInList(policy *model.ACLPolicy) { p.policyFields(policy, true) }

func (p *aclPrinter) roleFields(role *model.ACLRole, inList bool) {
	p.heading(role.ID, role.Name, role.Description, inList)
	p.metadata(role.Hash, role.RaftIndex)
	p.privileges(&role.ACLPrivileges, nil)
}

func (p *aclPrinter) role(role *model.ACLRole)       { p.roleFields(role, false) }
func (p *aclPrinter) roleInList(role *model.ACLRole) { p.roleFields(role, true) }
