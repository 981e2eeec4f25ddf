// Package addrlist splits the lists of addresses that programs, files and web servers give.
package addrlist

import (
	"encoding/json"
	"errors"
	"strings"
	"unicode"

	"example.com/muster/internal/textenc"
)

// MaxBytes is the size of the largest list.
const MaxBytes = 1 << 20

// Text reads addresses separated by white space or commas, or else a JSON array. In both, # and //
// start a comment.
func Text(data []byte) ([]string, error) {
	text, err := textenc.Decode(data)
	if err != nil {
		return nil, err
	}
	if text = withoutComments(text); isJSON(text) {
		return JSON([]byte(text))
	}
	var addrs []string
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return unicode.IsSpace(r) || r == ',' }) {
		addrs = append(addrs, strings.Trim(word, `"`))
	}
	return addrs, nil
}

// withoutComments keeps a comment's words from being looked up as host names.
func withoutComments(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		// A URL stays whole, to be refused as one.
		if before, _, ok := strings.Cut(line, "//"); ok && !strings.HasSuffix(before, ":") {
			line = before
		}
		kept.WriteString(line)
		kept.WriteByte('\n')
	}
	return kept.String()
}

func isJSON(text string) bool {
	text = strings.TrimSpace(text)
	rest, ok := strings.CutPrefix(text, "[")
	if !ok {
		return strings.HasPrefix(text, "{")
	}
	// An IPv6 address starts with a bracket too, but never continues with a quote or a bracket.
	rest = strings.TrimSpace(rest)
	return rest == "" || strings.ContainsRune(`"]{`, rune(rest[0]))
}

// JSON reads an array of strings. Its error does not quote the data.
func JSON(data []byte) ([]string, error) {
	text, err := textenc.Decode(data)
	if err != nil {
		return nil, err
	}
	var addrs []string
	if json.Unmarshal([]byte(text), &addrs) != nil {
		return nil, errors.New(`not a complete JSON array of strings, such as ["10.0.0.1", "10.0.0.2:8301"]`)
	}
	for i, addr := range addrs {
		addrs[i] = strings.TrimSpace(addr)
	}
	return addrs, nil
}
