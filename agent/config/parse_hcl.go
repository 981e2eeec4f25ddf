package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	hclstrconv "github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/v2"
)

// parseHCL reads HCL 1, the language of Consul's files. HCL 2's parser rejects
// some of its forms and reads others differently.
func parseHCL(name, text string) (*node, *hcl.Diagnostic) {
	// A heredoc's last line needs its newline.
	src := []byte(text + "\n")
	doc := hclDocument{name: name, lastLine: 1 + strings.Count(strings.TrimRight(text, "\n"), "\n")}
	if problem := doc.checkTokens(src); problem != nil {
		return nil, problem
	}
	file, err := parser.Parse(src)
	if err != nil {
		return nil, doc.explain(err)
	}
	return doc.convert(file.Node, 0)
}

type hclDocument struct {
	name     string
	lastLine int
}

func (d hclDocument) at(pos token.Pos) hcl.Range {
	return place(d.name, min(max(pos.Line, 1), d.lastLine))
}

// checkTokens runs before the parser, which recurses without limit and drops
// an unfinished item in silence.
func (d hclDocument) checkTokens(src []byte) *hcl.Diagnostic {
	var scanError string
	s := scanner.New(src)
	s.Error = func(_ token.Pos, message string) {
		if scanError == "" {
			scanError = message
		}
	}
	var open []token.Token
	var previous token.Token
	for {
		tok := s.Scan()
		if scanError != "" {
			return problemAt(d.at(tok.Pos), "%s", explainToken(tok, scanError))
		}
		if tok.Type == token.COMMENT {
			continue
		}
		opens := tok.Type == token.LBRACE || tok.Type == token.LBRACK
		switch {
		case previous.Type != token.ASSIGN:
		case tok.Type == token.IDENT && tok.Pos.Line == previous.Pos.Line:
			return problemAt(d.at(tok.Pos), "text must be in double quotes; only numbers, true and false go without")
		case !opens && (tok.Type == token.IDENT || !tok.Type.IsLiteral()):
			return problemAt(d.at(previous.Pos), "a value is missing after =")
		}
		switch {
		case opens:
			if open = append(open, tok); len(open) > maxNesting {
				return tooDeep(d.at(tok.Pos))
			}
		case tok.Type == token.RBRACE || tok.Type == token.RBRACK || tok.Type == token.EOF:
			if len(open) == 0 {
				if tok.Type == token.EOF {
					return nil
				}
				return problemAt(d.at(tok.Pos), "this %s closes nothing", tok.Text)
			}
			last := open[len(open)-1]
			if pair := last.Text + tok.Text; pair != "{}" && pair != "[]" {
				return problemAt(d.at(last.Pos), "this %s is never closed", last.Text)
			}
			if tok.Type == token.RBRACE && previous.Type == token.IDENT {
				return problemAt(d.at(previous.Pos), "expected = or { after the key")
			}
			open = open[:len(open)-1]
		}
		previous = tok
	}
}

// explainToken rewords one of the scanner's messages, which are fixed phrases.
func explainToken(tok token.Token, message string) string {
	r, _ := utf8.DecodeRuneInString(tok.Text)
	switch {
	case message == "illegal char escape", message == "literal not terminated" && strings.Contains(tok.Text, `\"`):
		return backslashAdvice
	case message == "literal not terminated":
		return "a string is not closed"
	case strings.Contains(message, "heredoc"):
		return "a heredoc opens with <<NAME and closes with a line that holds NAME; nothing may follow either, not even a space"
	case message != "illegal char":
		return message
	case characterAdvice(r) != "":
		return characterAdvice(r)
	case r == ':':
		return "unexpected colon; HCL writes key = value, and text in double quotes"
	}
	return "unexpected character; text must be in double quotes"
}

var errorPosition = regexp.MustCompile(`At (\d+):\d+: `)

// explain rewords the parser's errors, some of which quote values.
func (d hclDocument) explain(err error) *hcl.Diagnostic {
	at := place(d.name, d.lastLine)
	// Errors inside lists are wrapped as text, so the innermost position is found only there.
	if all := errorPosition.FindAllStringSubmatch(err.Error(), -1); len(all) > 0 {
		line, _ := strconv.Atoi(all[len(all)-1][1])
		at = d.at(token.Pos{Line: line})
	}
	switch message := err.Error(); {
	case strings.Contains(message, "expected comma or list end"):
		return problemAt(at, "expected a comma between the items of the list")
	case strings.Contains(message, "unexpected token while parsing list"):
		return problemAt(at, "expected a list item; text must be in double quotes")
	}
	return problemAt(at, "expected key = value or key { ... }, here or just before; text must be in double quotes")
}

func (d hclDocument) convert(from ast.Node, depth int) (*node, *hcl.Diagnostic) {
	switch from := from.(type) {
	case *ast.ObjectList:
		return d.convertBlock(from, place(d.name, 1), depth)
	case *ast.ObjectType:
		return d.convertBlock(from.List, d.at(from.Lbrace), depth)
	case *ast.ListType:
		n := &node{kind: kindList, at: d.at(from.Lbrack)}
		for _, e := range from.List {
			item, problem := d.convert(e, depth+1)
			if problem != nil {
				return nil, problem
			}
			n.items = append(n.items, item)
		}
		return n, nil
	case *ast.LiteralType:
		return d.convertToken(from.Token)
	}
	return nil, problemAt(d.at(from.Pos()), "expected a value")
}

func (d hclDocument) convertBlock(list *ast.ObjectList, at hcl.Range, depth int) (*node, *hcl.Diagnostic) {
	block := &node{kind: kindBlock, at: at}
	for _, item := range list.Items {
		if depth+len(item.Keys) > maxNesting+1 {
			return nil, tooDeep(d.at(item.Pos()))
		}
		value, problem := d.convert(item.Val, depth+len(item.Keys))
		if problem != nil {
			return nil, problem
		}
		// Labels are nested keys: a "b" { } is a { b { } }.
		for _, k := range slices.Backward(item.Keys) {
			key, problem := d.convertToken(k.Token)
			if problem != nil {
				return nil, problem
			}
			value = &node{kind: kindBlock, at: key.at, members: []member{{key: key.text, at: key.at, value: value}}}
		}
		block.members = append(block.members, value.members...)
	}
	return block, nil
}

// convertToken avoids Token.Value, which panics on bad numbers and strings, quoting them.
func (d hclDocument) convertToken(tok token.Token) (*node, *hcl.Diagnostic) {
	n := &node{kind: kindString, at: d.at(tok.Pos), text: tok.Text}
	switch tok.Type {
	case token.BOOL:
		n.kind = kindBool
	case token.NUMBER, token.FLOAT:
		n.kind = kindNumber
	case token.HEREDOC:
		n.text = heredocText(tok.Text)
	case token.STRING:
		var err error
		if n.text, err = hclstrconv.Unquote(tok.Text); err != nil {
			return nil, problemAt(n.at, "invalid string: %s", backslashAdvice)
		}
	}
	return n, nil
}

// heredocText returns the lines between the markers. With <<-, it removes the
// closing marker's indentation, provided that every line has it.
func heredocText(heredoc string) string {
	lines := slices.Collect(strings.Lines(heredoc))
	if len(lines) < 2 {
		return ""
	}
	body, closing := lines[1:len(lines)-1], lines[len(lines)-1]
	indent := closing[:len(closing)-len(strings.TrimLeft(closing, " \t"))]
	unindented := func(line string) bool { return !strings.HasPrefix(line, indent) }
	if strings.HasPrefix(heredoc, "<<-") && !slices.ContainsFunc(body, unindented) {
		for i := range body {
			body[i] = body[i][len(indent):]
		}
	}
	return strings.Join(body, "")
}
