package gossip

import (
	"encoding/json"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
)

func TestSavedKeyringAgainstConfig(t *testing.T) {
	rotated, _ := json.Marshal([][]byte{testKey("b"), testKey("c")})
	// Each agent first ran with key a. Keys are written as letters, the primary first.
	for name, tc := range map[string]struct{ saved, configured, want string }{
		"a rotation outranks an unchanged config": {string(rotated), "a", "bc"},
		"a new key outranks a rotation":           {string(rotated), "d", "d"},
		"an installed key becomes primary":        {string(rotated), "c", "cb"},
		"no key means no encryption":              {string(rotated), "", ""},
		"a cut-off file":                          {string(rotated[:9]), "a", "a"},
		"a key of the wrong length":               {`["QQ=="]`, "a", "a"},
		"an empty list":                           {`[]`, "a", "a"},
	} {
		dir := datadir.Memory()
		load := func(letter string) (letters string) {
			ring, err := LoadKeyring(dir, "keyring", testKey(letter), hclog.NewNullLogger())
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if ring != nil {
				for _, key := range ring.GetKeys() {
					letters += string(key[:1])
				}
			}
			return letters
		}
		load("a")
		if err := dir.WriteFile("keyring", []byte(tc.saved)); err != nil {
			t.Fatal(err)
		}
		if first, second := load(tc.configured), load(tc.configured); first != tc.want || second != tc.want {
			t.Errorf("%s: got %q and then %q, want %q", name, first, second, tc.want)
		}
	}
}
