package suggest

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	candidates := []string{"tag_value", "tag_key", "retry_join", "retry_join_wan", "port", "part"}
	for word, want := range map[string]string{
		"retry_jion": "retry_join",
		"RETRY-JOIN": "retry_join",
		"tagkey":     "tag_key",
		"pxrt":       "part",
		"elephant":   "",
		"":           "",

		strings.Repeat("port", 1000): "",
	} {
		if got, ok := Nearest(word, candidates); got != want || ok != (want != "") {
			t.Errorf("Nearest(%.20q) = %q, %v; want %q", word, got, ok, want)
		}
	}
}
