package retryjoin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// argsProvider exposes the arguments that it was built with.
type argsProvider struct{ args Args }

func (argsProvider) Lookup(context.Context) (Result, error) { return Result{}, nil }

func parserRegistry() Registry {
	build := func(args Args) (Provider, error) { return argsProvider{args}, nil }
	return NewRegistry(
		Spec{Name: "cloud", New: build, Keys: []Key{
			{Name: "k"},
			{Name: "tag_key", Mistakes: []string{"tag_name"}},
			{Name: "tag:"},
			{Name: "kind", Values: []string{"a", "b"}},
			{Name: "token", Secret: true, Env: "PARSER_TEST_TOKEN"},
			{Name: "endpoint", Local: true},
		}},
		Spec{Name: "disk", New: build, Local: true, Keys: []Key{{Name: "path", Required: true, Local: true}}},
	)
}

func mustParseEntry(t *testing.T, entry string) *Source {
	t.Helper()
	source, err := parserRegistry().Parse(entry)
	if err != nil {
		t.Fatalf("%s: %v", entry, err)
	}
	return source
}

func TestParseValues(t *testing.T) {
	for entry, want := range map[string]string{
		`provider=cloud k=abc==`:            "abc==",
		`provider=cloud k="abc=="`:          "abc==",
		`provider=cloud k='abc=='`:          "abc==",
		`  k = v   provider = cloud `:       "v",
		"provider=cloud\r\n\tk=v\n":         "v",
		`provider=cloud k=app=a,tier=b`:     "app=a,tier=b",
		`provider=cloud k= "a=b"`:           "a=b",
		`provider=cloud k="a \"b\" \u00e9"`: `a "b" é`,
		`provider=cloud k=C:\temp\new`:      `C:\temp\new`,
		`provider=cloud k='C:\my dir\'`:     `C:\my dir\`,
		`provider=cloud k=it's%20"x"`:       `it's%20"x"`,
		`provider=cloud k=""`:               "",
		`"provider"=cloud "k"="v"`:          "v",
		`provider=cloud k="v"tag_key=x`:     "v",
	} {
		source := mustParseEntry(t, entry)
		if got := source.provider.(argsProvider).args.Get("k"); got != want || len(source.Warnings()) > 0 {
			t.Errorf("%s: got %q with warnings %q, want %q", entry, got, source.Warnings(), want)
		}
	}
}

func TestParseUnwrapsLiteralQuotes(t *testing.T) {
	for wrapped, plain := range map[string]string{
		`"provider=cloud k=a:b"`:       `provider=cloud k=a:b`,
		`'provider=cloud k="a b"'`:     `provider=cloud k="a b"`,
		`"provider=cloud k=\"a b\""`:   `provider=cloud k="a b"`,
		`"provider=cloud k="a b""`:     `provider=cloud k="a b"`,
		`"provider=disk path=C:\temp"`: `provider=disk path=C:\temp`,
		`"10.0.0.1"`:                   `10.0.0.1`,
		`"exec=find servers"`:          `exec=find servers`,
	} {
		if source := mustParseEntry(t, wrapped); !source.Equal(mustParseEntry(t, plain)) || len(source.Warnings()) != 1 {
			t.Errorf("%s: read as %s with warnings %q", wrapped, source, source.Warnings())
		}
	}
}

func TestParseErrorsHelpAndHideValues(t *testing.T) {
	for entry, want := range map[string]string{
		``:                                        "empty",
		`tag_key=CANARY`:                          "merge the items",
		`provder=cloud`:                           `"provider="`,
		`provider=clout`:                          `did you mean "cloud"`,
		`provider=zzz`:                            "cloud, disk",
		`provider=cloud,token=CANARY`:             "with spaces",
		`provider=exec`:                           "exec=PROGRAM",
		`provider=cloud tag_name=x`:               `did you mean "tag_key"`,
		`provider=cloud tokn=CANARY`:              `did you mean "token"`,
		`provider=cloud zzzzzz=CANARY`:            "the keys are: k, tag_key, tag:NAME",
		`provider=cloud token=a CANARY`:           "item 3 is not key=value",
		`provider=cloud token=a CANARY==`:         "unknown key in item 3",
		`provider=cloud token=a b=c CANARY`:       "item 4 is not key=value",
		`provider=cloud token:CANARY`:             "not key=value",
		`provider=cloud token CANARY`:             "not key=value",
		`provider=cloud token="CANARY`:            "never closed",
		`provider=cloud token="CANARY\q"`:         "backslash",
		`"provider=cloud token=CANARY`:            "never closed",
		`provider=cloud k= token=CANARY`:          `"k" has no value`,
		`provider=cloud k=`:                       `"k" has no value`,
		`provider=cloud k=1 k=2`:                  "twice",
		`provider=cloud tag_key=1 tag_key=2`:      "tag:NAME=VALUE",
		`provider=cloud kind=CANARY`:              "one of: a, b",
		`provider=cloud port=65536`:               "1 to 65535",
		`provider=cloud timeout=5`:                "such as 10s",
		`provider=cloud token=CANARY token_env=X`: "only one of",
		`provider=disk`:                           "path is required",
		`provider=disk path="C:\temp"`:            "backslash",
		`exec=`:                                   "needs a program",
		`exec=x "CANARY`:                          "never closed",
		`exec=["x", CANARY]`:                      "JSON array",
		`https://u:CANARY@host`:                   "URL",
		`10.0.0.1,10.0.0.2`:                       "one address per item",
		`10.0.0.256`:                              `"10.0.0.256" is not an address`,
		`host:0`:                                  "1 to 65535",
		`[host]`:                                  "neither",
		strings.Repeat("a", maxEntryBytes+1):      "limit",
	} {
		_, err := parserRegistry().Parse(entry)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "CANARY") {
			t.Errorf("%.60s: got %v, want %q and no value", entry, err, want)
		}
	}
}

func TestParseRemoteRefusesWhatIsLocal(t *testing.T) {
	for _, entry := range []string{
		`exec=x`, `"exec=x"`, `port=1 timeout=1s exec=x`, `provider=disk path=x`, `provider=cloud endpoint=http://127.0.0.1`,
		`provider=cloud "endpoint"=x`, `provider=cloud token_file=x`, `provider=cloud token_env=X`,
	} {
		mustParseEntry(t, entry)
		if _, err := parserRegistry().ParseRemote(entry); !errors.Is(err, ErrLocalOnly) {
			t.Errorf("%s: got %v", entry, err)
		}
	}
	for _, entry := range []string{`::1`, `example.test:1`, `provider=cloud token=x tag:a=b`} {
		if _, err := parserRegistry().ParseRemote(entry); err != nil {
			t.Errorf("%s: %v", entry, err)
		}
	}
	if _, err := (Registry{}).WithRemoteExec().ParseRemote("exec=x"); err != nil {
		t.Error(err)
	}
}

func TestSourceStringHidesSecrets(t *testing.T) {
	for entry, want := range map[string]string{
		`k='a b' token=CANARY provider=cloud`:               `provider=cloud k="a b" token=<hidden>`,
		`provider=cloud token_file=/run/token`:              `provider=cloud token_file=/run/token`,
		`provider=cloud endpoint=https://u:CANARY@h/p?CANA`: `provider=cloud endpoint=https://<hidden>@h/p?<hidden>`,
		`exec=find CANARY`:                                  `exec=find <hidden>`,
	} {
		source := mustParseEntry(t, entry)
		if got := fmt.Sprintf("%v|%#v", source, source); got != want+"|"+want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSourceEqualSeesSecretsButNotOrder(t *testing.T) {
	source := mustParseEntry(t, `provider=cloud k=1 token=a`)
	if !source.Equal(mustParseEntry(t, `token="a" k=1 provider=cloud`)) || source.Equal(mustParseEntry(t, `provider=cloud k=1 token=b`)) {
		t.Error("Equal is wrong")
	}
}

func TestSecretFromFileOrEnvironment(t *testing.T) {
	secret := func(keys string) (string, error) {
		return mustParseEntry(t, "provider=cloud "+keys).provider.(argsProvider).args.Secret("token")
	}
	path := filepath.Join(t.TempDir(), "token")
	for _, keys := range []string{"token_file='" + path + "'", "token_env=PARSER_TEST_OTHER"} {
		var failure *Error
		if _, err := secret(keys); !errors.As(err, &failure) || failure.Reason != ReasonNoCredentials {
			t.Errorf("%s, while it is missing: %v", keys, err)
		}
	}
	if err := os.WriteFile(path, []byte("\xff\xfef\x00\r\x00\n\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PARSER_TEST_TOKEN", "fallback")
	t.Setenv("PARSER_TEST_OTHER", "named")
	for keys, want := range map[string]string{"": "fallback", "token=x": "x", "token_env=PARSER_TEST_OTHER": "named", "token_file='" + path + "'": "f"} {
		if got, err := secret(keys); got != want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", keys, got, err, want)
		}
	}
}

func TestSplitCommand(t *testing.T) {
	for command, want := range map[string][]string{
		` a  exec=b $HOME;`:               {"a", "exec=b", "$HOME;"},
		`"C:\Program Files\x.exe" C:\t\n`: {`C:\Program Files\x.exe`, `C:\t\n`},
		`a --b="c d" '"' "\"" ""`:         {"a", "--b=c d", `"`, `"`, ""},
		`["a b", "c"]`:                    {"a b", "c"},
	} {
		if got, err := splitCommand(command); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", command, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`provider=cloud k="a \"b\"" tag:x='y z' port=1 timeout=1s`, `"provider=cloud token=x"`, `exec="a b" c`,
		`[fe80::1%eth0]:8301`, `host.example.`, `provider=cloud endpoint=http://u:p@h/?a=b`, `k= b=c`,
	} {
		f.Add(seed)
	}
	registry := parserRegistry()
	f.Fuzz(func(t *testing.T, text string) {
		source, err := registry.Parse(text)
		if remote, remoteErr := registry.ParseRemote(text); remoteErr == nil && !remote.Equal(source) {
			t.Fatalf("ParseRemote accepted what Parse reads as %v, %v", source, err)
		}
		if err == nil && !strings.Contains(source.String(), hidden) && !strings.Contains(source.String(), "exec=") {
			if again, err := registry.Parse(source.String()); err != nil || !again.Equal(source) {
				t.Fatalf("%s does not read back: %v", source, err)
			}
		}

		// Any text survives quoting, and a secret stays hidden whatever follows it.
		if source, err := registry.Parse("provider=cloud k=" + strconv.Quote(text)); len(text) < 1000 &&
			(err != nil || source.provider.(argsProvider).args.Get("k") != text) {
			t.Fatalf("the quoted value was not delivered: %v", err)
		}
		const canary = "Qz9Canary"
		source, err = registry.Parse("provider=cloud token=" + canary + text)
		if out := fmt.Sprint(source, err); strings.Contains(out, canary) && !strings.Contains(text, canary) {
			t.Fatalf("the secret shows in %s", out)
		}
	})
}
