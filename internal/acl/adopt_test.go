package acl

import (
	"strings"
	"testing"
)

func TestAdoptRefusesWhatMightAllowMore(t *testing.T) {
	for rules, want := range map[string]string{
		`key_prefx "a" { policy = "deny" }`:                                            "unknown rule",
		"\nnamespace \"default\" { key \"a\" { policy = \"deny\" } }":                  "line 2",
		`partition_prefix "" { key "a" { policy = "deny" } }`:                          "would ignore",
		`key "a" { policy = "write", policy = "read" }`:                                "two policies",
		"operator = \"write\"\noperator = \"read\"":                                    "two levels",
		`key "a" { policy = "write", sentinel { code = "main = rule" } }`:              "Sentinel",
		"mesh = \"write\"\nservice \"a\" { policy = \"read\", intentions = \"read\" }": "",
		"": "",
	} {
		got, err := Adopt(rules, false)
		if (want == "" && (err != nil || got != rules)) || (want != "" && (err == nil || !strings.Contains(err.Error(), want))) {
			t.Errorf("%s: got %q, %v; want %q", rules, got, err, want)
		}
	}
}

func TestLegacyNamesArePrefixes(t *testing.T) {
	rules, err := Adopt(`key "" { policy = "write" }
		key "a\"é" { policy = "deny" }
		key "b" { policy = "read" }
		key "b" { policy = "deny" }
		operator = "read"`, true)
	if err != nil {
		t.Fatal(err)
	}
	p, err := Parse(rules)
	if err != nil {
		t.Fatal(err)
	}
	a := New(Identity{}, false, p)
	for need, want := range map[Need]bool{
		Write(Key, "x/y"): true, Read(Key, `a"é/z`): false, Read(Key, "b/c"): false, Read(Operator, ""): true, Write(Operator, ""): false,
	} {
		if a.Allows(need) != want {
			t.Errorf("%v is not %t under %s", need, want, rules)
		}
	}
	for _, ignored := range []string{`acl = "write"`, `key_prefix "" { policy = "write" }`} {
		if _, err := Adopt(ignored, true); err == nil {
			t.Errorf("%s gained a meaning", ignored)
		}
	}
}
