package tokens

import (
	"bytes"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
)

func TestCorrectedConfigOutranksTheFile(t *testing.T) {
	dir := datadir.Memory()
	var log bytes.Buffer
	start := func(agent string) *Store {
		return New(Config{Agent: agent}, dir, hclog.New(&hclog.LoggerOptions{Output: &log}))
	}
	if err := start("secret-1").Set(Agent, "secret-api"); err != nil {
		t.Fatal(err)
	}
	for _, step := range [][2]string{{"secret-1", "secret-api"}, {"", "secret-api"}, {"secret-2", "secret-2"}, {"secret-1", "secret-1"}} {
		if got := start(step[0]).Agent(); got != step[1] {
			t.Errorf("configured %q: got %q, want %q", step[0], got, step[1])
		}
	}
	for _, damaged := range []string{`{"agent": {"Token": "secret-cut`, "null", ""} {
		if err := dir.WriteFile(File, []byte(damaged)); err != nil {
			t.Fatal(err)
		}
		if s := start("secret-1"); s.Agent() != "secret-1" || s.Set(DNS, "secret-dns") != nil {
			t.Errorf("%q spoilt the store", damaged)
		}
	}
	if !strings.Contains(log.String(), "damaged") || strings.Contains(log.String(), "secret-") {
		t.Errorf("log:\n%s", &log)
	}
}

func TestChangesAndFallbacks(t *testing.T) {
	dir := datadir.Memory()
	s := New(Config{Default: "d"}, dir, hclog.NewNullLogger())
	if s.Agent()+s.DNS()+s.Registration() != "ddd" || s.Replication()+s.Recovery() != "" {
		t.Error("wrong fallbacks")
	}
	fires := func(change func()) bool {
		changed := s.Changed()
		change()
		select {
		case <-changed:
			return true
		default:
			return false
		}
	}
	if !fires(func() { _ = s.Set(Default, "api") }) || fires(func() { s.Reload(Config{Default: "d"}) }) || s.Default() != "api" {
		t.Error("a reload of the same config must keep the API's token, silently")
	}
	if !fires(func() { s.Reload(Config{Default: "e"}) }) || s.Default() != "e" {
		t.Error("a changed config must win")
	}
	if _ = dir.Close(); s.Set(Default, "lost") == nil || s.Default() != "e" {
		t.Error("a token that cannot be saved must not be used")
	}
}
