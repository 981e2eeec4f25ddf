package tokens

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
)

func TestConsulsSavedTokensHoldUntilTheConfigChanges(t *testing.T) {
	path := t.TempDir()
	saved := `{"agent":"saved","agent_master":"old","agent_recovery":"new","default":"","unknown":"x"}`
	if err := os.WriteFile(filepath.Join(path, "acl-tokens.json"), []byte(saved), 0o600); err != nil {
		t.Fatal(err)
	}
	dir, err := datadir.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	for _, step := range [][2]string{{"one", "saved"}, {"one", "saved"}, {"two", "two"}, {"one", "one"}} {
		s := New(Config{Agent: step[0], Default: "default"}, dir, hclog.NewNullLogger())
		if s.Agent() != step[1] || s.Recovery() != "new" || s.Default() != "default" {
			t.Errorf("configured %q: got %q, %q and %q", step[0], s.Agent(), s.Recovery(), s.Default())
		}
	}
}
