package aclsystem

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

const (
	maxPolicyName  = 128
	maxName        = acl.MaxName
	maxDescription = 4096
	// maxHeld bounds the work that each request made with a token costs.
	maxHeld = 1024
)

func invalid(format string, args ...any) error { return rpc.Errorf(rpc.Invalid, format, args...) }

func newID() string {
	id, _ := uuid.GenerateUUID() // crypto/rand does not fail
	return id
}

// checkID vets an ID chosen by a caller. It never quotes it, since it may be a secret.
func checkID(field, id string) error {
	if _, err := uuid.ParseUUID(id); err != nil {
		return invalid("Invalid Token: %s is not a valid UUID", field)
	}
	if strings.HasPrefix(id, "00000000-0000-0000-0000-0000000000") {
		return invalid("Invalid Token: %s is in the range reserved for built-in objects", field)
	}
	return nil
}

func checkNamed(kind, name, description string, limit int) error {
	if !acl.ValidName(name, limit) {
		return invalid("Invalid %s: invalid Name. Use 1 to %d letters, digits, '-' and '_'", kind, limit)
	}
	return checkDescription(kind, description)
}

func checkDescription(kind, description string) error {
	if len(description) > maxDescription {
		return invalid("Invalid %s: the Description has %d bytes and the limit is %d", kind, len(description), maxDescription)
	}
	return nil
}

func checkPrivileges(p *model.ACLPrivileges, roles int, local bool) error {
	if n := roles + len(p.Policies) + len(p.ServiceIdentities) + len(p.NodeIdentities) + len(p.TemplatedPolicies); n > maxHeld {
		return invalid("%d policies, roles and identities are more than the limit of %d; use prefix rules", n, maxHeld)
	}
	for _, id := range p.ServiceIdentities {
		if !acl.ValidIdentity(id.ServiceName) {
			return invalid("Service identity %.64q has an invalid name. Use letters, digits, '.', '-' and '_'", id.ServiceName)
		}
		if local && len(id.Datacenters) > 0 {
			return invalid("Service identity %q cannot specify a list of datacenters on a local token", id.ServiceName)
		}
	}
	for _, id := range p.NodeIdentities {
		if !acl.ValidIdentity(id.NodeName) {
			return invalid("Node identity %.64q has an invalid name. Use letters, digits, '.', '-' and '_'", id.NodeName)
		}
		if id.Datacenter == "" {
			return invalid("Node identity %q is missing its Datacenter", id.NodeName)
		}
	}
	for _, t := range p.TemplatedPolicies {
		if _, err := acl.CheckTemplate(t.TemplateName, t.TemplateVariables); err != nil {
			return err
		}
	}
	p.ServiceIdentities = distinct(p.ServiceIdentities, func(a, b model.ACLServiceIdentity) bool {
		return a.ServiceName == b.ServiceName && slices.Equal(a.Datacenters, b.Datacenters)
	})
	p.NodeIdentities = distinct(p.NodeIdentities, func(a, b model.ACLNodeIdentity) bool { return a == b })
	p.TemplatedPolicies = distinct(p.TemplatedPolicies, func(a, b model.ACLTemplatedPolicy) bool {
		return a.TemplateName == b.TemplateName && a.TemplateVariables == b.TemplateVariables && slices.Equal(a.Datacenters, b.Datacenters)
	})
	return nil
}

// gateTemplates keeps a template out of the log until every server would grant what it does.
func gateTemplates(ctx context.Context, log state.Log, p *model.ACLPrivileges) error {
	for _, t := range p.TemplatedPolicies {
		if t.TemplateName == model.ACLTemplateNomadServer || t.TemplateName == model.ACLTemplateNomadClient {
			return state.Require(ctx, log, capability.V2)
		}
	}
	return nil
}

func distinct[T any](list []T, equal func(a, b T) bool) (out []T) {
	for _, v := range list {
		if !slices.ContainsFunc(out, func(kept T) bool { return equal(kept, v) }) {
			out = append(out, v)
		}
	}
	return out
}
