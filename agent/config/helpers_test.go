package config

import (
	"context"
	"flag"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"example.com/muster/agent/internal/netaddr"
	"example.com/muster/agent/retryjoin"
)

const (
	canary = "CANARYsecret"
	// gossipKey is the base64 of "0123456789abcdef".
	gossipKey = "MDEyMzQ1Njc4OWFiY2RlZg=="
)

type emptyProvider struct{}

func (emptyProvider) Lookup(context.Context) (retryjoin.Result, error) {
	return retryjoin.Result{}, nil
}

func iface(name, prefix string) netaddr.Interface {
	return netaddr.Interface{Name: name, Flags: net.FlagUp, Addrs: []netip.Prefix{netip.MustParsePrefix(prefix)}}
}

// testOptions describes a machine with two private addresses. env holds names and values in turn.
func testOptions(env ...string) Options {
	variables := map[string]string{"CONSUL_DATA_DIR": "data"}
	for i := 0; i < len(env); i += 2 {
		variables[env[i]] = env[i+1]
	}
	return Options{
		Registry: retryjoin.NewRegistry(retryjoin.Spec{
			Name: "aws",
			Keys: []retryjoin.Key{{Name: "tag_key", Mistakes: []string{"tag_name"}}, {Name: "tag_value"}, {Name: "secret_access_key", Secret: true}},
			New:  func(retryjoin.Args) (retryjoin.Provider, error) { return emptyProvider{}, nil },
		}),
		Machine:  netaddr.Static("eth1", iface("eth0", "10.0.0.5/8"), iface("eth1", "192.168.1.7/24")),
		Hostname: func() (string, error) { return "host", nil },
		Getenv:   func(name string) string { return variables[name] },
	}
}

// inDir writes files, given as names and contents in turn, into a new working directory.
func inDir(t *testing.T, files ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		if err := os.MkdirAll(filepath.Dir(files[i]), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(files[i], []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func parseFlags(t *testing.T, args ...string) Flags {
	t.Helper()
	var flags Flags
	fs := flag.NewFlagSet("agent", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	flags.Register(fs)
	if err := fs.Parse(args); err != nil {
		t.Fatal(err)
	}
	return flags
}

func mustLoadWith(t *testing.T, options Options, args ...string) (*Config, []Warning) {
	t.Helper()
	c, warnings, err := Load(parseFlags(t, args...), options)
	if err != nil {
		t.Fatalf("loading %q: %v", args, err)
	}
	return c, warnings
}

func mustLoad(t *testing.T, args ...string) *Config {
	t.Helper()
	c, _ := mustLoadWith(t, testOptions(), args...)
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	options := []cmp.Option{cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}), cmpopts.IgnoreFields(Config{}, "Files")}
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error: %v\nwant: %s", err, want)
	} else if strings.Contains(err.Error(), canary) {
		t.Errorf("the error shows a secret: %v", err)
	}
}

func wantWarning(t *testing.T, warnings []Warning, want string) {
	t.Helper()
	if len(warnings) != 1 || !strings.Contains(warnings[0].String(), want) {
		t.Errorf("got warnings %q; want one with %q", warnings, want)
	}
}
