package authmethod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// maxReasons bounds the rules that one refusal names.
const maxReasons = 8

// ValidateRule checks a rule against its method without touching the network.
func ValidateRule(m *model.ACLAuthMethod, r *model.ACLBindingRule) error {
	v, err := build(m)
	if err != nil {
		return invalidMethod(err)
	}
	if err := checkRule(r, m.Type, v.attributes()); err != nil {
		return rpc.Errorf(rpc.Invalid, "Invalid Binding Rule: %v", err)
	}
	return nil
}

func checkRule(r *model.ACLBindingRule, kind string, attributes []string) error {
	sample := Identity{kind: kind, Values: map[string]string{}}
	for _, name := range attributes {
		sample.Values[name] = "x"
	}
	if _, err := Assert(r.Selector, sample, nil); err != nil {
		return fmt.Errorf("its Selector is invalid: %w", err)
	}
	var err error
	switch {
	case r.BindType == "":
		return errors.New("no BindType is set")
	case r.BindName == "":
		return errors.New("no BindName is set")
	case len(r.Description) > maxDescription || len(r.BindName)+len(r.BindVars.Name) > maxDescription:
		return fmt.Errorf("the Description, and the BindName with the BindVars, may have %d bytes each", maxDescription)
	case r.BindType != model.ACLBindTemplate && r.BindVars.Name != "":
		return errors.New("BindVars is only for the BindType templated-policy")
	case r.BindType == model.ACLBindJoin:
		_, _, err = joinName(r, sample)
	default:
		_, err = bindName(r, sample)
	}
	if absent, ok := errors.AsType[absentError](err); ok {
		return fmt.Errorf("the method has no attribute %.64q; it has [%s]", string(absent), strings.Join(attributes, " "))
	}
	return err
}

// absentError names an attribute that is absent or empty.
type absentError string

func (e absentError) Error() string { return fmt.Sprintf("the identity has no %.64q", string(e)) }

// expand fills each ${attribute} in, in lower case. What it fills in is never read again.
func expand(text string, id Identity) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "${")
		if out.WriteString(before); !found {
			return out.String(), nil
		}
		name, after, closed := strings.Cut(rest, "}")
		value := id.Values[strings.TrimSpace(name)]
		switch {
		case !closed:
			return "", errors.New("a ${ is not closed")
		case value == "":
			return "", absentError(strings.TrimSpace(name))
		case out.Len()+len(value) > acl.MaxName:
			return "", fmt.Errorf("the name would be longer than %d bytes", acl.MaxName)
		}
		out.WriteString(lowerASCII(value))
		text = after
	}
}

// bindName returns the name that a rule gives at a login. For a templated policy it is the variable, if there is one.
func bindName(r *model.ACLBindingRule, id Identity) (string, error) {
	text, identity := r.BindName, true
	switch r.BindType {
	case model.ACLBindService, model.ACLBindNode:
	case model.ACLBindRole, model.ACLBindPolicy:
		identity = false
	case model.ACLBindTemplate:
		t, err := acl.Template(r.BindName)
		if err != nil || t.Schema == "" {
			return "", err
		}
		if text = r.BindVars.Name; text == "" {
			return "", fmt.Errorf("%s needs the BindVars name", r.BindName)
		}
	default:
		return "", fmt.Errorf("unknown BindType %.40q; use service, node, role, policy, templated-policy or join", r.BindType)
	}
	name, err := expand(text, id)
	switch {
	case err != nil:
		return "", err
	case identity && (!acl.ValidIdentity(name) || strings.Trim(name, ".-_") != name):
		return "", fmt.Errorf("invalid bind name: %.300q. Use letters and digits, with '.', '-' and '_' only between them", name)
	// The built-in policy with a slash in its name can be named by a rule, but not by a claim.
	case !identity && !acl.ValidName(name, acl.MaxName) && (r.BindType != model.ACLBindPolicy || text != acl.ReadOnlyPolicyName):
		return "", fmt.Errorf("invalid bind name: %.300q. Use letters, digits, '-' and '_'", name)
	}
	return name, nil
}

// Bindings are what the rules give an identity. Its roles and policies are linked by name, and may not exist.
type Bindings struct {
	model.ACLPrivileges
	Roles []model.ACLLink
}

// Bind adds up the rules that match, for a login in the datacenter given.
func Bind(ctx context.Context, rules []*model.ACLBindingRule, id Identity, datacenter string) (b Bindings, _ error) {
	for i, r := range rules {
		if ctx.Err() != nil {
			return b, rpc.Errorf(rpc.Internal, "the binding rules took too long; use fewer, or simpler selectors")
		}
		if match, _ := Assert(r.Selector, id, nil); !match || r.BindType == model.ACLBindJoin {
			continue
		}
		name, err := bindName(r, id)
		switch linked := r.BindType == model.ACLBindRole || r.BindType == model.ACLBindPolicy; {
		case linked && errors.As(err, new(absentError)):
			// Like a role that does not exist, it gives nothing.
		case err != nil:
			return Bindings{}, refused("%s: %v", ruleName(r, i), err)
		case r.BindType == model.ACLBindService:
			b.ServiceIdentities = append(b.ServiceIdentities, model.ACLServiceIdentity{ServiceName: name})
		case r.BindType == model.ACLBindNode:
			b.NodeIdentities = append(b.NodeIdentities, model.ACLNodeIdentity{NodeName: name, Datacenter: datacenter})
		case r.BindType == model.ACLBindRole:
			b.Roles = append(b.Roles, model.ACLLink{Name: name})
		case r.BindType == model.ACLBindPolicy:
			b.Policies = append(b.Policies, model.ACLLink{Name: name})
		default:
			b.TemplatedPolicies = append(b.TemplatedPolicies, model.ACLTemplatedPolicy{TemplateName: r.BindName, TemplateVariables: model.ACLTemplateVariables{Name: name}})
		}
	}
	return b, nil
}

// joinName returns, in lower case, the node name that a join rule allows or, if wild, how such names begin.
func joinName(r *model.ACLBindingRule, id Identity) (name string, wild bool, err error) {
	text, wild := strings.CutSuffix(r.BindName, "*")
	if name, err = expand(text, id); err == nil && r.BindName != "*" && !acl.ValidIdentity(name) {
		err = fmt.Errorf("invalid bind name: %.300q. Use letters, digits, '.', '-' and '_', with a * only at the end of the BindName", name)
	}
	return lowerASCII(name), wild, err
}

// Admit returns nil if a rule of the type join lets the identity take the node name, and otherwise says why each does not.
func Admit(rules []*model.ACLBindingRule, id Identity, node string) error {
	var near, far []string
	for i, r := range rules {
		if r.BindType != model.ACLBindJoin {
			continue
		}
		if match, _ := Assert(r.Selector, id, nil); !match {
			far = append(far, fmt.Sprintf("%s: its selector %.200q does not match", ruleName(r, i), r.Selector))
			continue
		}
		switch name, wild, err := joinName(r, id); {
		case err != nil:
			near = append(near, fmt.Sprintf("%s: %v", ruleName(r, i), err))
		case node != "" && (lowerASCII(node) == name || (wild && strings.HasPrefix(lowerASCII(node), name))):
			return nil
		case wild:
			near = append(near, fmt.Sprintf("%s: it allows only names that begin with %q", ruleName(r, i), name))
		default:
			near = append(near, fmt.Sprintf("%s: it allows only the name %q", ruleName(r, i), name))
		}
	}
	reasons := append(near, far...)
	if len(reasons) == 0 {
		return refused("the auth method has no binding rule of the type join; add one with 'agent acl binding-rule create -bind-type join'")
	}
	if more := len(reasons) - maxReasons; more > 0 {
		reasons = append(reasons[:maxReasons], fmt.Sprintf("and %d more", more))
	}
	return refused("no rule lets %.300s join as %.256q: %s", cmp.Or(id.Subject, "this identity"), node, strings.Join(reasons, "; "))
}

func ruleName(r *model.ACLBindingRule, position int) string {
	if r.ID == "" && r.Description != "" {
		return fmt.Sprintf("binding rule %.100q", r.Description)
	}
	return "binding rule " + cmp.Or(r.ID, strconv.Itoa(position+1))
}
