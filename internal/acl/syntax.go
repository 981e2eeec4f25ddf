package acl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"
)

// maxDepth bounds the nesting of a policy. The deepest real one, JSON with a list at each level, has 10.
const maxDepth = 16

// node is a key with a string or with further keys: what HCL and JSON policies both come down to.
type node struct {
	key      string
	line     int
	text     string
	isText   bool
	children []node
}

func lineErrorf(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
}

func tooDeep(line int) error { return lineErrorf(line, "nested more than %d deep", maxDepth) }

func parseSyntax(text string) ([]node, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return parseJSON(text)
	}
	return parseHCL(text)
}

func parseHCL(text string) (nodes []node, err error) {
	// HCL 1 panics on some malformed strings.
	defer func() {
		if recover() != nil {
			nodes, err = nil, errors.New("a quoted string is malformed")
		}
	}()
	if err := scanHCL(text); err != nil {
		return nil, err
	}
	file, err := parser.Parse([]byte(text))
	if at, ok := errors.AsType[*parser.PosError](err); ok {
		return nil, lineErrorf(at.Pos.Line, "%.200s", at.Err.Error())
	}
	if err != nil {
		return nil, fmt.Errorf("%.200s", err.Error())
	}
	var root node
	err = root.fillHCL(file.Node)
	return root.children, err
}

// scanHCL refuses what would exhaust the parser's stack, and the cut-off "key =" that it silently drops.
func scanHCL(text string) (err error) {
	s := scanner.New([]byte(text))
	s.Error = func(pos token.Pos, msg string) { err = lineErrorf(pos.Line, "%s", msg) }
	var last token.Token
	for depth, words := 0, 0; err == nil; {
		tok := s.Scan()
		switch tok.Type {
		case token.COMMENT:
			continue
		case token.LBRACE, token.LBRACK:
			depth++
		case token.RBRACE, token.RBRACK:
			depth--
		}
		if words++; tok.Type != token.IDENT && tok.Type != token.STRING {
			words = 0
		}
		switch {
		case err != nil:
		case depth > maxDepth || words > maxDepth:
			return tooDeep(tok.Pos.Line)
		case depth < 0:
			return lineErrorf(tok.Pos.Line, "this %s closes nothing", tok.Text)
		case last.Type == token.ASSIGN && (tok.Type == token.EOF || tok.Type == token.RBRACE):
			return lineErrorf(last.Pos.Line, "a value is missing after =")
		case tok.Type == token.EOF && depth > 0:
			return lineErrorf(last.Pos.Line, "a closing bracket is missing")
		case tok.Type == token.EOF:
			return nil
		}
		last = tok
	}
	return err
}

func (n *node) fillHCL(value ast.Node) error {
	switch v := value.(type) {
	case *ast.LiteralType:
		n.text, n.isText = hclText(v.Token), true
	case *ast.ObjectType:
		return n.fillHCL(v.List)
	case *ast.ListType:
		for _, element := range v.List {
			if _, ok := element.(*ast.ObjectType); !ok {
				return lineErrorf(element.Pos().Line, "%.60q takes no list of values", n.key)
			}
			if err := n.fillHCL(element); err != nil {
				return err
			}
		}
	case *ast.ObjectList:
		for _, item := range v.Items {
			at := n
			for _, key := range item.Keys {
				at.children = append(at.children, node{key: hclText(key.Token), line: key.Pos().Line})
				at = &at.children[len(at.children)-1]
			}
			if err := at.fillHCL(item.Val); err != nil {
				return err
			}
		}
	}
	return nil
}

func hclText(t token.Token) string {
	if t.Type == token.STRING {
		return t.Value().(string)
	}
	return t.Text
}

// jsonReader reads token by token, because a map would keep only the last of two equal keys.
type jsonReader struct {
	*json.Decoder
	text         string
	offset, line int
}

func parseJSON(text string) ([]node, error) {
	r := &jsonReader{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	var root node
	if err := r.fill(&root, 0); err != nil {
		return nil, err
	}
	if _, err := r.next(); err == nil || strings.TrimSpace(text[r.offset:]) != "" {
		return nil, lineErrorf(r.line, "text follows the closing brace")
	}
	return root.children, nil
}

func (r *jsonReader) next() (json.Token, error) {
	tok, err := r.Token()
	end := int(r.InputOffset())
	r.line += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, lineErrorf(r.line, "%v", err)
	}
	return tok, nil
}

func (r *jsonReader) fill(n *node, depth int) error {
	tok, err := r.next()
	if err != nil || tok == nil {
		return err
	}
	open, nests := tok.(json.Delim)
	if !nests {
		n.text, n.isText = fmt.Sprint(tok), true
		return nil
	}
	if depth >= maxDepth {
		return tooDeep(r.line)
	}
	for r.More() {
		into := n
		if open == '{' {
			key, err := r.next()
			if err != nil {
				return err
			}
			n.children = append(n.children, node{key: fmt.Sprint(key), line: r.line})
			into = &n.children[len(n.children)-1]
		}
		if err := r.fill(into, depth+1); err != nil {
			return err
		}
		if open == '[' && n.isText {
			return lineErrorf(r.line, "%.60q takes no list of values", n.key)
		}
	}
	_, err = r.next()
	return err
}
