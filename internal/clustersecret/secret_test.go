package clustersecret

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"example.com/muster/internal/pki"
)

const sample = Prefix + "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567ABCDEFGHIJKLMNOPQRST"

func parse(t *testing.T, text string) Set {
	t.Helper()
	set, err := Parse(Split(text))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// Pins are baked into images, and servers of two releases must agree.
func TestWhatASecretGivesNeverChanges(t *testing.T) {
	s := parse(t, sample)[0]
	ca, cert, err := s.CA()
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%s %.8x %x %s %s %s", pki.PinOf(cert), sha256.Sum256([]byte(ca.Cert)), s.GossipKey(), s.ManagementToken(), s.DNSToken(), s.ServerToken("s1"))
	const want = "sha256:1ab68bced403d7c07c9e21f6e46cee6eae77332cf692dfa4aea0a9a7b849eba7 942280650732ddb2 " +
		"0bca186a07d28fc06a989c4a7a589b409f55f3ecfbc999d0b1b9c25d41030bac dd2ce796-1428-34d3-9e4a-091b32c63173 " +
		"f016802d-b199-f840-fead-370e532af831 muster-server-czE.171a5625-36b6-a305-9c3d-c69ba8c9c731"
	if got != want {
		t.Errorf("got %s", got)
	}
}

func TestASecretReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := parse(t, sample)[0].ManagementToken()
	for _, text := range []string{sample + "\n", "  " + sample + "\t\n\n", `"` + sample + `"`, "# made for prod\n" + sample, sample + "," + New()} {
		if parse(t, text)[0].ManagementToken() != want {
			t.Errorf("%q is another secret", text)
		}
	}
}

func TestBadSecretsAreRefusedAndNeverQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"\n": "is empty", "hunter2": "could be guessed", strings.Repeat("ab", 40): "could be guessed", sample[:len(sample)-1]: "copy it again",
		"sha256:" + strings.Repeat("0123456789abcdef", 4): "holds a pin", strings.Repeat(sample+" ", 5): "at most 4",
	} {
		set, err := Parse(Split(text))
		if set != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), text) {
			t.Errorf("%q: %v", text, err)
		}
	}
	if shown := fmt.Sprintf("%v %#v", parse(t, sample), parse(t, sample)[0]); shown != "[hidden] hidden" {
		t.Errorf("a secret prints as %s", shown)
	}
}

func TestOnlyTheSetsOwnTokensAreFound(t *testing.T) {
	set, other := parse(t, sample+" "+New()), parse(t, New())[0]
	find := set.Tokens("dc1")
	if tok := find(set[1].ServerToken("s.1")); tok == nil || tok.NodeIdentities[0].NodeName != "s.1" || len(tok.Policies) > 0 {
		t.Errorf("a server's token is %+v", tok)
	}
	if tok := find(set[1].DNSToken()); tok == nil || len(tok.Policies) > 0 {
		t.Errorf("the DNS token is %+v", tok)
	}
	name, _, _ := strings.Cut(set[0].ServerToken("s2"), ".")
	_, mac, _ := strings.Cut(set[0].ServerToken("s1"), ".")
	for _, secretID := range []string{"", other.ManagementToken(), other.ServerToken("s1"), name + "." + mac, serverTokenPrefix, managementAccessor} {
		if find(secretID) != nil {
			t.Errorf("%q is a token", secretID)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample + ",\n#" + sample)
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := Parse(Split(text)); (err == nil) != (len(set) > 0) || len(set) > maxSecrets {
			t.Errorf("%d secrets, and %v", len(set), err)
		}
	})
}
