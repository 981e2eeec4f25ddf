package addrlist

import (
	"strings"
	"testing"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"a b,c\r\n\"d\" # not these":             "a b c d",
		"// the servers\na // first\nb":          "a b",
		"[::1]:9301 [::2]":                       "[::1]:9301 [::2]",
		"http://a:8500":                          "http://a:8500",
		"# servers\n[\"a\", \"[::1]:9\"]":        "a [::1]:9",
		"// servers\n[\n\"a\", // old\n\"b\"\n]": "a b",
		"[]":                                     "",
	} {
		if got, err := Text([]byte(text)); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{`["a",]`, `["a"`, `{"servers": ["a"]}`, `[{"ip": "a"}]`} {
		if got, err := Text([]byte(text)); err == nil || !strings.Contains(err.Error(), "JSON array of strings") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
