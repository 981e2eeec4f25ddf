package retryjoin

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// keyValue is one key=value of a join string.
type keyValue struct {
	key, value string
	// label names the pair in errors. It is the key, unless that might be a piece of a secret.
	label string
}

// splitPairs reads go-discover's grammar, and also single quotes, "=" inside a bare value and any
// white space between pairs. Its errors never hold a value.
func splitPairs(text string) ([]keyValue, error) {
	var pairs []keyValue
	for text = skipSpace(text); text != ""; text = skipSpace(text) {
		key, rest, err := readWord(text, true)
		label := pairLabel(key, pairs)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", itemLabel(pairs), err)
		}
		rest, ok := strings.CutPrefix(skipSpace(rest), "=")
		if !ok || key == "" {
			label = itemLabel(pairs) // a word on its own may be a value that lost its key
			return nil, fmt.Errorf("%s is not key=value; give each key a value, and put quotes around a value that holds a space", label)
		}
		text = skipSpace(rest)
		value, after, err := readWord(text, false)
		if err != nil {
			return nil, fmt.Errorf("the value of %s: %w", label, err)
		}
		// In "a= b=c", b=c is the next pair, not a's value.
		if text == "" || len(text) < len(rest) && !isQuote(text[0]) && strings.Contains(value, "=") {
			return nil, fmt.Errorf("%s has no value; give one or remove the key", label)
		}
		pairs, text = append(pairs, keyValue{key, value, label}), after
	}
	return pairs, nil
}

// pairLabel avoids printing what follows a secret: it may be the rest of one that lacks its quotes.
func pairLabel(key string, before []keyValue) string {
	afterSecret := len(before) > 0 && soundsSecret(before[len(before)-1].key)
	if afterSecret || !isPlainName(key) {
		return itemLabel(before)
	}
	return strconv.Quote(key)
}

func itemLabel(before []keyValue) string { return fmt.Sprintf("item %d", len(before)+1) }

func isPlainName(name string) bool {
	return name != "" && len(name) <= 32 && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-:.", r)
	})
}

func readWord(text string, isKey bool) (word, rest string, err error) {
	if text == "" || !isQuote(text[0]) {
		end := strings.IndexFunc(text, func(r rune) bool { return unicode.IsSpace(r) || isKey && r == '=' })
		if end < 0 {
			end = len(text)
		}
		return text[:end], text[end:], nil
	}
	end := closingQuote(text)
	if end < 0 {
		return "", "", errors.New("the quote is never closed")
	}
	if text[0] == '\'' {
		return text[1:end], text[end+1:], nil
	}
	if word, err = strconv.Unquote(text[:end+1]); err != nil {
		return "", "", errors.New("bad escape or line break inside double quotes; double each backslash, or use single quotes")
	}
	return word, text[end+1:], nil
}

// closingQuote returns the index of the quote that matches text[0], or -1.
func closingQuote(text string) int {
	for i := 1; i < len(text); i++ {
		if text[i] == text[0] {
			return i
		}
		if text[i] == '\\' && text[0] == '"' {
			i++
		}
	}
	return -1
}

// unwrapQuotes removes literal quotes around a whole entry, which a shell would have removed.
func unwrapQuotes(entry string) (string, bool) {
	last := len(entry) - 1
	if last < 1 || !isQuote(entry[0]) || entry[last] != entry[0] {
		return entry, false
	}
	end := closingQuote(entry)
	if end > 0 && end < last && !strings.Contains(entry[:end], "=") {
		return entry, false // the quotes belong to the first key and the last value
	}
	if inner, err := strconv.Unquote(entry); err == nil && entry[0] == '"' && !strings.ContainsFunc(inner, unicode.IsControl) {
		return strings.TrimSpace(inner), true
	}
	return strings.TrimSpace(entry[1:last]), true
}

// quoteWord writes a key or value so that readWord reads it back.
func quoteWord(word string, isKey bool) string {
	if word == "" || isQuote(word[0]) || isKey && strings.Contains(word, "=") ||
		strings.ContainsFunc(word, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return strconv.Quote(word)
	}
	return word
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

func skipSpace(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }
