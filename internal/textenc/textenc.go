// Package textenc reads text as editors and shells really save it.
package textenc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// ErrTooLarge is wrapped by the error that ReadFile returns for a file over its limit.
var ErrTooLarge = errors.New("file is too large")

// Error reports bytes that are not text. It never quotes them: they may be a secret.
type Error struct {
	Line   int
	Reason string
}

func (e *Error) Error() string {
	return fmt.Sprintf("line %d: %s; save the text as UTF-8", e.Line, e.Reason)
}

const (
	byteOrderMark = "\uFEFF"
	// sniffLen is how many bytes are examined to recognise UTF-16 that has no byte order mark.
	sniffLen = 512
)

// Decode turns UTF-8 or UTF-16, with or without a byte order mark and with any
// line endings, into UTF-8 with LF line endings. Its errors are of type *Error.
func Decode(b []byte) (string, error) {
	if bytes.HasPrefix(b, []byte("\xFF\xFE\x00\x00")) || bytes.HasPrefix(b, []byte("\x00\x00\xFE\xFF")) {
		return "", &Error{Line: 1, Reason: "UTF-32 is not supported"}
	}
	if order := utf16Order(b); order != nil {
		var err error
		if b, err = fromUTF16(b, order); err != nil {
			return "", err
		}
	}
	text := normalizeNewlines(strings.TrimLeft(string(b), byteOrderMark))
	for i, r := range text {
		if r == 0 {
			return "", errorAfter(text[:i], "found a NUL byte, so this is not text")
		}
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return "", errorAfter(text[:i], "found a byte that is not valid UTF-8")
		}
	}
	return text, nil
}

// ReadFile reads and decodes a file of at most limit bytes. Its errors name the path.
func ReadFile(path string, limit int64) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return Read(f, path, limit)
}

// Read is ReadFile for a stream. Errors call it path.
func Read(r io.Reader, path string, limit int64) (string, error) {
	b, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(b)) > limit {
		return "", fmt.Errorf("%s: %w: the limit is %d bytes", path, ErrTooLarge, limit)
	}
	text, err := Decode(b)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// utf16Order returns the byte order of UTF-16 text, or nil for anything else.
// Without a mark, mostly-ASCII text shows itself by a zero in every other byte.
func utf16Order(b []byte) binary.ByteOrder {
	switch {
	case bytes.HasPrefix(b, []byte("\xFF\xFE")):
		return binary.LittleEndian
	case bytes.HasPrefix(b, []byte("\xFE\xFF")):
		return binary.BigEndian
	}
	units := min(len(b), sniffLen) / 2
	var little, big int
	for i := range units {
		first, second := b[2*i], b[2*i+1]
		switch {
		case first != 0 && second == 0:
			little++
		case first == 0 && second != 0:
			big++
		}
	}
	switch {
	case little > units/2:
		return binary.LittleEndian
	case big > units/2:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(b []byte, order binary.ByteOrder) ([]byte, error) {
	out := make([]byte, 0, len(b)/2)
	for len(b) >= 2 {
		r := rune(order.Uint16(b))
		b = b[2:]
		if utf16.IsSurrogate(r) {
			if len(b) < 2 {
				return nil, errorAfter(string(out), "the UTF-16 text is cut short")
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(b))); r == utf8.RuneError {
				return nil, errorAfter(string(out), "found a character that is not valid UTF-16")
			}
			b = b[2:]
		}
		out = utf8.AppendRune(out, r)
	}
	if len(b) != 0 {
		return nil, errorAfter(string(out), "the UTF-16 text is cut short")
	}
	return out, nil
}

func normalizeNewlines(s string) string {
	return strings.ReplaceAll(strings.ReplaceAll(s, "\r\n", "\n"), "\r", "\n")
}

func errorAfter(good, reason string) error {
	return &Error{Line: 1 + strings.Count(normalizeNewlines(good), "\n"), Reason: reason}
}
