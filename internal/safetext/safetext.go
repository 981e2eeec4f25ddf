// Package safetext makes words that came from elsewhere fit to show in a log or a terminal.
package safetext

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
)

// OneLine keeps a peer's, a program's or a service's words from forging lines or moving a terminal's cursor.
func OneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
}

// WithoutURL drops the URL from an HTTP client's error, since a path or a query may hold a secret.
func WithoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}
