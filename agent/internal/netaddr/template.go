package netaddr

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/hashicorp/go-sockaddr"
)

const (
	maxTemplateLen = 4096
	maxOutputLen   = 64 << 10
	// maxSteps stops nested ranges, whose cost is exponential in the template's length.
	maxSteps = 10000
)

// IsTemplate reports whether s has anything for Expand to evaluate.
func IsTemplate(s string) bool { return strings.Contains(s, "{{") }

// Expand evaluates a go-sockaddr template such as {{ GetInterfaceIP "eth0" }}.
//
// It walks the parse tree itself because linking text/template, which calls
// methods by name, stops the linker from dropping unused code.
func (m Machine) Expand(text string) (string, error) {
	if !IsTemplate(text) {
		return text, nil
	}
	if len(text) > maxTemplateLen {
		return "", fmt.Errorf("the template is longer than %d bytes", maxTemplateLen)
	}
	tree := parse.New("address")
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, "", "", map[string]*parse.Tree{}); err != nil {
		return "", err
	}
	all, err := m.addrs()
	if err != nil {
		return "", err
	}
	e := &evaluator{functions: m.functions(all), variables: []variable{{"$", addrsValue(all)}}}
	if err := e.list(tree.Root, addrsValue(all)); err != nil {
		return "", err
	}
	return e.out.String(), nil
}

// CheckTemplate finds the mistakes in a template that would show on any machine.
func CheckTemplate(text string) error {
	sample := Static("eth0", Interface{Name: "eth0", Flags: net.FlagUp, Addrs: []netip.Prefix{netip.MustParsePrefix("10.0.0.1/8")}})
	if _, err := sample.Expand(text); !errors.Is(err, errTooFew) {
		return err
	}
	return nil
}

// kind is a template value's type, in the words that errors use.
type kind string

const (
	kindText   kind = "text"
	kindNumber kind = "a number"
	kindAddrs  kind = "a list of interfaces"
)

type value struct {
	kind   kind
	text   string
	number int
	addrs  sockaddr.IfAddrs
}

func textValue(s string) value            { return value{kind: kindText, text: s} }
func addrsValue(a sockaddr.IfAddrs) value { return value{kind: kindAddrs, addrs: a} }

func (v value) isTrue() bool { return v.text != "" || v.number != 0 || len(v.addrs) > 0 }

type variable struct {
	name  string
	value value
}

type evaluator struct {
	functions map[string]function
	variables []variable
	out       strings.Builder
	steps     int
}

func (e *evaluator) list(l *parse.ListNode, dot value) error {
	if e.steps++; e.steps > maxSteps || e.out.Len() > maxOutputLen {
		return errors.New("the template does too much work")
	}
	if l == nil {
		return nil
	}
	for _, n := range l.Nodes {
		e.steps++
		if err := e.node(n, dot); err != nil {
			return err
		}
	}
	return nil
}

func (e *evaluator) node(n parse.Node, dot value) error {
	switch n := n.(type) {
	case *parse.TextNode:
		e.out.Write(n.Text)
		return nil
	case *parse.ActionNode:
		v, err := e.pipeline(n.Pipe, dot)
		if err != nil || len(n.Pipe.Decl) > 0 {
			return err
		}
		if v.kind != kindText {
			return fmt.Errorf(`the template gives %s, not an address; end it with | attr "address"`, v.kind)
		}
		e.out.WriteString(v.text)
		return nil
	case *parse.IfNode:
		return e.branch(&n.BranchNode, dot)
	case *parse.WithNode:
		return e.branch(&n.BranchNode, dot)
	case *parse.RangeNode:
		return e.branch(&n.BranchNode, dot)
	}
	return unsupported(n)
}

func (e *evaluator) branch(b *parse.BranchNode, dot value) error {
	defer func(scope int) { e.variables = e.variables[:scope] }(len(e.variables))
	v, err := e.pipeline(b.Pipe, dot)
	switch {
	case err != nil:
		return err
	case !v.isTrue():
		return e.list(b.ElseList, dot)
	case b.NodeType == parse.NodeIf:
		return e.list(b.List, dot)
	case b.NodeType == parse.NodeWith:
		return e.list(b.List, v)
	case v.kind != kindAddrs:
		return fmt.Errorf("range needs %s, not %s", kindAddrs, v.kind)
	}
	for i := range v.addrs {
		item := addrsValue(v.addrs[i : i+1])
		if len(b.Pipe.Decl) == 1 {
			e.variables = append(e.variables, variable{b.Pipe.Decl[0].Ident[0], item})
		}
		if err := e.list(b.List, item); err != nil {
			return err
		}
	}
	return nil
}

func (e *evaluator) pipeline(p *parse.PipeNode, dot value) (value, error) {
	if p.IsAssign || len(p.Decl) > 1 {
		return value{}, unsupported(p)
	}
	var piped []value
	for _, cmd := range p.Cmds {
		v, err := e.command(cmd, dot, piped)
		if err != nil {
			return value{}, err
		}
		piped = []value{v}
	}
	if len(piped) == 0 {
		return value{}, unsupported(p)
	}
	if len(p.Decl) == 1 {
		e.variables = append(e.variables, variable{p.Decl[0].Ident[0], piped[0]})
	}
	return piped[0], nil
}

func (e *evaluator) command(cmd *parse.CommandNode, dot value, piped []value) (value, error) {
	name, ok := cmd.Args[0].(*parse.IdentifierNode)
	if !ok {
		if len(cmd.Args) > 1 || len(piped) > 0 {
			return value{}, fmt.Errorf("%s is not a function", cmd.Args[0])
		}
		return e.operand(cmd.Args[0], dot)
	}
	var args []value
	for _, n := range cmd.Args[1:] {
		v, err := e.operand(n, dot)
		if err != nil {
			return value{}, err
		}
		args = append(args, v)
	}
	return e.call(name.Ident, append(args, piped...))
}

func (e *evaluator) operand(n parse.Node, dot value) (value, error) {
	switch n := n.(type) {
	case *parse.DotNode:
		return dot, nil
	case *parse.StringNode:
		return textValue(n.Text), nil
	case *parse.NumberNode:
		if n.IsInt {
			return value{kind: kindNumber, number: int(n.Int64)}, nil
		}
	case *parse.PipeNode:
		return e.pipeline(n, dot)
	case *parse.IdentifierNode:
		return e.call(n.Ident, nil)
	case *parse.VariableNode:
		for _, v := range slices.Backward(e.variables) {
			if len(n.Ident) == 1 && v.name == n.Ident[0] {
				return v.value, nil
			}
		}
	}
	return value{}, unsupported(n)
}

func unsupported(n parse.Node) error {
	return fmt.Errorf("address templates do not support %s", n)
}
