package config

import (
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

func parseJSON(name, text string) (*node, *hcl.Diagnostic) {
	src := []byte(text)
	at := func(offset int) hcl.Range { return place(name, 1+strings.Count(text[:offset], "\n")) }
	if offset, deep := jsonTooDeep(text); deep {
		return nil, tooDeep(at(offset))
	}
	var syntax *json.SyntaxError
	if err := json.Unmarshal(src, new(json.RawMessage)); errors.As(err, &syntax) {
		offset, advice := explainJSON(text, syntax)
		return nil, problemAt(at(offset), "invalid JSON: %s", advice)
	}
	expr, diags := hcljson.ParseExpression(src, name)
	if diags.HasErrors() {
		// The summary is a fixed phrase; the detail may quote a value.
		return nil, problemAt(*diags[0].Subject, "invalid JSON: %s", diags[0].Summary)
	}
	root, problem := fromJSON(expr, src)
	if problem == nil && root.kind != kindBlock {
		return nil, problemAt(root.at, "the JSON must be one object, not %s", root.kind)
	}
	return root, problem
}

func jsonTooDeep(text string) (offset int, deep bool) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++
			}
		case c == '{' || c == '[':
			if depth++; depth > maxNesting {
				return i, true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return 0, false
}

// explainJSON rewords a syntax error without the character that it quotes.
func explainJSON(text string, err *json.SyntaxError) (offset int, advice string) {
	offset = min(max(int(err.Offset)-1, 0), len(text)-1)
	r, _ := utf8.DecodeRuneInString(text[offset:])
	before := strings.TrimRight(text[:offset], " \t\n")
	switch message := err.Error(); {
	case strings.Contains(message, "unexpected end"):
		return offset, "the text ends too soon; a closing bracket or quote is missing"
	case strings.Contains(message, "escape"):
		return offset, backslashAdvice
	case strings.Contains(message, "in string literal"):
		if strings.HasSuffix(strings.TrimSuffix(before, ","), `\"`) {
			return offset, backslashAdvice
		}
		return offset, "a string is not closed, or holds a raw tab"
	case characterAdvice(r) != "":
		return offset, characterAdvice(r)
	case r == '/' || r == '#':
		return offset, "JSON has no comments; remove this one, or use HCL"
	case (r == '}' || r == ']') && strings.HasSuffix(before, ","):
		return len(before) - 1, "remove the comma before the closing bracket"
	case before == "":
		return offset, "it must begin with {; if this is HCL, name the file .hcl"
	case strings.Contains(message, "after top-level value"):
		return offset, "there is more text after the closing brace"
	case strings.Contains(message, "after object key:value pair"), strings.Contains(message, "after array element"):
		return offset, "expected a comma or a closing bracket"
	case strings.Contains(message, "after object key"):
		return offset, "expected a colon after the key"
	}
	return offset, "expected a key or a value; text must be in double quotes"
}

func fromJSON(expr hcl.Expression, src []byte) (*node, *hcl.Diagnostic) {
	n := &node{at: expr.Range()}
	raw := n.at.SliceBytes(src)
	switch raw[0] {
	case '{':
		n.kind = kindBlock
		pairs, _ := hcl.ExprMap(expr) // An object always converts.
		for _, pair := range pairs {
			key, problem := fromJSON(pair.Key, src)
			if problem != nil {
				return nil, problem
			}
			value, problem := fromJSON(pair.Value, src)
			if problem != nil {
				return nil, problem
			}
			n.members = append(n.members, member{key: key.text, at: key.at, value: value})
		}
	case '[':
		n.kind = kindList
		items, _ := hcl.ExprList(expr) // An array always converts.
		for _, e := range items {
			item, problem := fromJSON(e, src)
			if problem != nil {
				return nil, problem
			}
			n.items = append(n.items, item)
		}
	case '"':
		n.kind = kindString
		if json.Unmarshal(raw, &n.text) != nil {
			return nil, problemAt(n.at, "invalid JSON string")
		}
	case 'n':
		n.kind = kindNull
	case 't', 'f':
		n.kind, n.text = kindBool, string(raw)
	default:
		n.kind, n.text = kindNumber, string(raw)
	}
	return n, nil
}
