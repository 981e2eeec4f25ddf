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

// Text reads addresses separated by white space or commas, where # starts a comment, or else a JSON array.
func Text(data []byte) ([]string, error) {
	text, err := textenc.Decode(data)
	if err != nil {
		return nil, err
	}
	// An IPv6 address starts with a bracket too, but never continues with a quote or a bracket.
	if rest, ok := strings.CutPrefix(strings.TrimSpace(text), "["); ok {
		if rest = strings.TrimSpace(rest); rest == "" || strings.ContainsRune(`"]{`, rune(rest[0])) {
			return JSON(data)
		}
	}
	var addrs []string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return unicode.IsSpace(r) || r == ',' }) {
			addrs = append(addrs, strings.Trim(word, `"`))
		}
	}
	return addrs, nil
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
