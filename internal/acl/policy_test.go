package acl

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"example.com/muster/internal/model"
)

func mustParse(t testing.TB, rules string) *Policy {
	t.Helper()
	p, err := Parse(rules)
	if err != nil {
		t.Fatalf("%s\n%v", rules, err)
	}
	return p
}

var spellings = []string{
	"key_prefix \"a/\" {\n policy = \"list\"\n}\nservice \"web\" { policy = \"write\" intentions = \"read\" }\noperator = \"read\"",
	"\uFEFF# note\r\nkey_prefix \"a/\" { policy = \"LIST\" }\r\nservice web { policy = \"write\" }, operator = \"read\" // end",
	`key_prefix = { "a/" = { policy = "list" } } service { web { policy = "write" } } operator = "read" keyring = ""
	 mesh = "write" peering = "read" namespace_prefix "" { acl = "write" }`,
	`{"key_prefix": {"a\/": {"policy": "list"}}, "service": {"web": {"policy": "write"}}, "operator": "read", "node": null}`,
	`{"key_prefix": [{"a/": [{"policy": "list"}]}], "service": {"web": {"policy": "write"}, "web": {"policy": "read"}}, "operator": "read"}`,
}

func TestSpellingsAgree(t *testing.T) {
	want := new(Policy).add(Key, "a/", true, canList).add(Service, "web", false, canWrite).add(Operator, "", true, canRead).seal()
	for _, rules := range spellings {
		if got := mustParse(t, rules); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngot %+v", rules, got)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for rules, want := range map[string]string{
		"\nkey_prefx \"a\" { policy = \"deny\" }": `line 2: unknown rule "key_prefx"; did you mean "key_prefix"?`,
		`key "a" { polcy = "deny" }`:              `unknown field "polcy"`,
		`key "a" {}`:                              "has no policy",
		`key "a" { policy = "rw" }`:               `"rw" is not a policy`,
		`key "a" { policy = ["read"] }`:           "no list",
		`node "a" { policy = "list" }`:            "only for keys",
		`key = "read"`:                            "needs a name",
		`key { policy = "read" }`:                 "needs a name",
		`operator "x" { policy = "read" }`:        "takes a value",
		`acl_prefix = "read"`:                     "unknown rule",
		"operator = \"read\"\nacl =":              "line 2: a value is missing",
		`key "a" { policy = "deny"`:               "closing bracket",
		`key "a { policy = "deny" }`:              "line 1",
		`key "\777" { policy = "deny" }`:          "malformed",
		"{\n\"key\": {\"a\": {\"policy\": 1}}}":   `line 2: "1" is not a policy`,
		`{"key": {"a": {"policy": "deny"}}`:       "unexpected",
		`{"acl": "read"} x`:                       "text follows",
		`{"acl": "read"} {}`:                      "text follows",
		`{"acl": ["read"]}`:                       "no list",
		strings.Repeat("a {", 100_000):            "nested",
		strings.Repeat("a ", 100_000) + "{}":      "nested",
		`{"a":` + strings.Repeat("[", 100_000):    "nested",
		strings.Repeat(" ", MaxRules+1):           "the limit is",
	} {
		if _, err := Parse(rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", rules, err, want)
		}
	}
}

func TestPrecedence(t *testing.T) {
	a := New(Identity{}, false, mustParse(t, `
		key_prefix "" { policy = "read" }
		key_prefix "app/" { policy = "write" }
		key "app/lock" { policy = "read" }
		key_prefix "app/secret/" { policy = "deny" }
		key_prefix "both/" { policy = "write" }
		key_prefix "ls/" { policy = "read" }`), mustParse(t, `
		key "app/secret/open" { policy = "write" }
		key_prefix "both/" { policy = "deny" }
		key_prefix "ls/" { policy = "list" }`))
	for need, want := range map[Need]bool{
		Read(Key, "x"): true, Write(Key, "x"): false, List("x"): false,
		Write(Key, "app/x"): true, List("app/"): true, Write(Key, "app/lock"): false, Write(Key, "app/lock2"): true,
		Read(Key, "app/secret/x"): false, Write(Key, "app/secret/open"): true, Read(Key, "both/x"): false,
		List("ls/"): true, Write(Key, "ls/"): false,
		WriteTree(Key, "app/"): false, WriteTree(Key, "app/l"): false, WriteTree(Key, "app/x"): true,
		WriteTree(Key, "app/secret/open"): false, Read(Service, "x"): false,
	} {
		if a.Allows(need) != want {
			t.Errorf("Allows(%+v) = %v", need, !want)
		}
	}
	if open := New(Identity{}, true); !open.Allows(Write(Keyring, "")) || open.Allows(Read(ACL, "")) {
		t.Error("a default of allow must grant everything but the ACLs")
	}
}

func TestAgainstNaiveMerge(t *testing.T) {
	type target struct {
		name   string
		prefix bool
	}
	rng := rand.New(rand.NewPCG(1, 2))
	word := func() string { return fmt.Sprintf("%b", 1+rng.IntN(15))[1:] }
	levels := []Level{LevelRead, LevelList, LevelWrite, LevelDeny}
	for range 2000 {
		merged, defaultAllow := map[target]int{}, rng.IntN(2) == 0
		var policies []*Policy
		for range rng.IntN(4) {
			var rules strings.Builder
			for range rng.IntN(6) {
				on, level := target{word(), rng.IntN(2) == 0}, rng.IntN(4)
				merged[on] = max(merged[on], level)
				fmt.Fprintf(&rules, "%s %q { policy = %q }\n", map[bool]string{false: "key", true: "key_prefix"}[on.prefix], on.name, levels[level])
			}
			policies = append(policies, mustParse(t, rules.String()))
		}
		naive := func(name string, want int) bool {
			level, ok := merged[target{name, false}]
			for n := len(name); !ok && n >= 0; n-- {
				level, ok = merged[target{name[:n], true}]
			}
			return (!ok && defaultAllow) || (ok && level >= want && levels[level] != LevelDeny)
		}
		a := New(Identity{}, defaultAllow, policies...)
		for range 10 {
			name, want := word(), rng.IntN(3)
			// A tree is allowed if every name in it is. "x" stands for the names that no rule spells.
			tree := true
			for n := 1; n < 16; n++ {
				below := name + fmt.Sprintf("%b", n)[1:]
				tree = tree && naive(below, want) && naive(below+"x", want)
			}
			if a.Allows(Need{Key, name, levels[want], false}) != naive(name, want) || a.Allows(Need{Key, name, levels[want], true}) != tree {
				t.Fatalf("%s on %q with %v and default %v", levels[want], name, merged, defaultAllow)
			}
		}
	}
}

func TestIdentitiesAndRecovery(t *testing.T) {
	grant := func(g model.ACLGrant) Authorizer {
		a, err := NewCompiler(false).Authorizer(g)
		if err != nil {
			t.Fatal(err)
		}
		return a
	}
	needs := []Need{Write(Service, "web"), Write(Service, "webs"), Read(Service, "db"), Read(Node, "n2"), Write(Node, "n1"), Read(Query, "q"), Write(Agent, "n1"), Read(Agent, "n2")}
	for want, a := range map[string]Authorizer{
		"y-yy----": grant(model.ACLGrant{Services: []string{"web"}}),
		"--y-y---": grant(model.ACLGrant{Nodes: []string{"n1"}}),
		"--yy-y--": grant(model.ACLGrant{DNS: true}),
		"---y--y-": Recovery("n1"),
		"--yy-y-y": grant(model.ACLGrant{Policies: []model.ACLRules{{Rules: Everything(LevelRead)}}}),
	} {
		for i, need := range needs {
			if a.Allows(need) != (want[i] == 'y') {
				t.Errorf("%s: wrong answer for %+v", want, need)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, rules := range spellings {
		f.Add(rules)
	}
	f.Add("key \"${a}\" { policy = <<E\nread\nE\n}")
	f.Fuzz(func(t *testing.T, rules string) {
		p, err := Parse(rules)
		if err != nil {
			if len(err.Error()) > 2000 {
				t.Fatalf("the error has %d bytes", len(err.Error()))
			}
			return
		}
		a := New(Identity{}, true, p)
		for resource, set := range p.rules {
			for _, r := range set {
				if r.exact != unset && a.Allows(Read(resource, r.name)) == (r.exact == denied) {
					t.Fatalf("the exact rule for %s %q is not obeyed", resource, r.name)
				}
			}
		}
	})
}

func BenchmarkAllows(b *testing.B) {
	var rules strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&rules, "key_prefix \"team-%d/\" { policy = \"write\" }\n", i)
	}
	a := New(Identity{}, false, mustParse(b, rules.String()))
	b.ReportAllocs()
	for b.Loop() {
		a.Allows(Write(Key, "team-512/app/config"))
	}
}

// BenchmarkParseLargest shows that no shape of input makes parsing slower than its length explains.
func BenchmarkParseLargest(b *testing.B) {
	for name, shape := range map[string][3]string{
		"rules":    {"", "key \"a\" { policy = \"read\" }\n", ""},
		"comments": {"", "#\n", ""},
		"heredoc":  {"mesh = <<E\n", " \n", "E\n"},
		"list":     {"mesh = [", "{},", "]"},
		"braces":   {`key "`, "${", `" {}`},
		"json":     {"{", "\"acl\":\"read\",\n", `"acl":"read"}`},
	} {
		rules := shape[0] + strings.Repeat(shape[1], (MaxRules-20)/len(shape[1])) + shape[2]
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = Parse(rules)
			}
		})
	}
}
