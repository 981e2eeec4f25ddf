package agent

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/config"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/clustersecret"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
)

// A history has a word for each step. A letter is a start with that encrypt, "-" one without, and "!" marks a start without the secret.
// ">n" rotates to the key n. The secret's own key is written "-".
func TestAServersKeysOverTheLifeOfItsConfig(t *testing.T) {
	const none = gossip.Footing(-1)
	secret := clustersecret.New()
	key := func(letter string) []byte { return bytes.Repeat([]byte(letter), 32) }
	for name, tc := range map[string]struct {
		history, want string
		// yields is the weakest footing on which it takes a key that was never rotated.
		yields  gossip.Footing
		rotated bool
	}{
		"born closed":                         {history: "- -", want: "-", yields: gossip.Outsider},
		"a chosen key":                        {history: "k k", want: "k", yields: gossip.Newcomer},
		"encrypt is removed":                  {history: "k! k - -", want: "k", yields: gossip.Founder},
		"as the secret comes":                 {history: "k! -", want: "k", yields: gossip.Founder},
		"and removed after a rotation":        {history: "k >n -", want: "n", yields: gossip.Newcomer, rotated: true},
		"and rolled back":                     {history: "k >n - k -", want: "n", yields: gossip.Newcomer, rotated: true},
		"encrypt names the rotated key":       {history: "- >n n", want: "n", yields: gossip.Newcomer, rotated: true},
		"a stray key undoes no rotation":      {history: "- >n x -", want: "n", yields: gossip.Newcomer, rotated: true},
		"one without the secret gets no date": {history: "- >n x! -", want: "x", yields: gossip.Founder},
		"a key that was removed elsewhere":    {history: "- >n k", want: "n", yields: gossip.Newcomer, rotated: true},
		"a rotation from before the secret":   {history: "k! >n k -", want: "n", yields: gossip.Newcomer, rotated: true},
	} {
		c, dir := config.Default(), datadir.Memory()
		var keys *gossip.GrantedKeys
		for step := range strings.FieldsSeq(tc.history) {
			if next, rotates := strings.CutPrefix(step, ">"); rotates {
				if err := keys.Replace([][]byte{key(next)}); err != nil {
					t.Fatal(err)
				}
				if c.ClusterSecrets != nil {
					keys.Dated()
				}
				continue
			}
			letter, open := strings.CutSuffix(step, "!")
			if c.Gossip.Key, c.ClusterSecrets = nil, nil; letter != "-" {
				c.Gossip.Key = key(letter)
			}
			if !open {
				c.ClusterSecrets = []string{secret}
			}
			var o gossip.Options
			var err error
			if keys, err = loadKeys(c, dir, &o, hclog.NewNullLogger()); err != nil {
				t.Fatal(err)
			} else if open {
				keys = gossip.GrantKeysTo(o.Keys.Ring, dir, lanKeyringFile)
			}
		}
		want := key(tc.want)
		if tc.want == "-" {
			want = secretsOf(c)[0].GossipKey()
		}
		if got := keys.Dated(); len(got.Keys) != 1 || !bytes.Equal(got.Keys[0], want) || got.Changed.After(time.Time{}) != tc.rotated {
			t.Errorf("%s: it has %q, changed at %v", name, got.Keys, got.Changed)
		}
		yields := none
		for footing := gossip.Senior; footing <= gossip.Newcomer && yields == none; footing++ {
			if keys.Consider(calls.DatedKeys{Keys: [][]byte{key("z")}}, footing) == nil && bytes.Equal(keys.Ring.GetPrimaryKey(), key("z")) {
				yields = footing
			}
		}
		if yields != tc.yields {
			t.Errorf("%s: it yields on footing %d, want %d", name, yields, tc.yields)
		}
	}
}
