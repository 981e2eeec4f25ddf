package consuldata

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
)

type object = map[string]any

func lenient() Checks {
	return Checks{
		Query:  func(*model.PreparedQuery) error { return nil },
		Method: func(m *model.ACLAuthMethod) error { return map[string]error{"oidc": errors.New("no")}[m.Type] },
		Rule: func(_ *model.ACLAuthMethod, r *model.ACLBindingRule) error {
			return map[string]error{"odd": errors.New("no such type")}[r.BindType]
		},
	}
}

func fixture(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/consul-1.7.3.bin")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func record(kind byte, value any) []byte {
	data, err := codec.Append([]byte{kind}, &value)
	if err != nil {
		panic(err)
	}
	return data
}

func read(records ...[]byte) (*Snapshot, []*model.KVEntry, error) {
	var keys []*model.KVEntry
	found, err := ReadSnapshot(bufio.NewReader(bytes.NewReader(slices.Concat(records...))), lenient(), func(e *model.KVEntry) { keys = append(keys, e) })
	return found, keys, err
}

func header() []byte { return []byte(magic + "\x05") }

func printed(r *Report) string {
	var b strings.Builder
	r.Print(&b)
	return b.String()
}

func TestUnknownRecordsAreSkippedAndCounted(t *testing.T) {
	odd := []any{object{"a": []any{1.5, nil, true, -1 << 40, []byte("bin"), strings.Repeat("x", 70000)}}, make([]int, 70000)}
	found, keys, err := read(fixture(t), record(99, odd), record(99|ignorable, "text"), record(typeKey|ignorable, object{"Key": "last", "ModifyIndex": 1 << 40, "Later": odd[0]}))
	if err != nil {
		t.Fatal(err)
	}
	if len(keys) != 7 || keys[6].Key != "last" || found.Index != 1<<40 || !found.HasACLs || found.ScopedTo != "dc1" || len(found.External) != 1 {
		t.Errorf("got %d keys, and %+v", len(keys), found)
	}
	if report := printed(&found.Report); !strings.Contains(report, "2  records of the unknown type 99") {
		t.Error(report)
	}
}

func TestACutOffRecordIsAnError(t *testing.T) {
	whole := record(typeKey, object{"Key": "a", "Value": strings.Repeat("v", 300), "Flags": 1 << 60})
	for _, kind := range []byte{typeKey, 99} {
		for n := 1; n < len(whole); n++ {
			if _, _, err := read(header(), []byte{kind}, whole[1:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("type %d, %d bytes: %v", kind, n, err)
			}
		}
	}
}

func TestLengthsAreNotTakenOnTrust(t *testing.T) {
	for _, value := range []string{"\xdb\xff\xff\xff\xff", "\xdd\xff\xff\xff\xff", "\xdf\x00\x10\x00\x00", strings.Repeat("\x91", 1<<20)} {
		if _, _, err := read(header(), []byte{typeToken}, []byte(value)); err == nil || !strings.Contains(err.Error(), "more than") {
			t.Errorf("%.8q: %v", value, err)
		}
	}
}

func TestWhatCouldGrantMoreStopsTheImportAndIsNamed(t *testing.T) {
	const secret = "s3cret"
	for want, records := range map[string][][]byte{
		`policy "p": line 1`:     {record(typePolicy, object{"ID": "1", "Name": "p", "Rules": `kee "a" { policy = "deny" }`})},
		`role "r"`:               {record(typeRole, object{"ID": "1", "Name": "r", "TemplatedPolicies": []object{{"TemplateName": "builtin/api-gateway"}}})},
		`token "t"`:              {record(typeToken, object{"AccessorID": "t", "SecretID": secret, "Rules": `acl = "write"`})},
		"legacy rules and links": {record(typeToken, object{"AccessorID": "t", "SecretID": secret, "Rules": `key "" { policy = "deny" }`, "Roles": []object{{"ID": "1"}}})},
		`namespace "team"`:       {record(typeKey, object{"Key": "a", "Namespace": "team"})},
		"not of the types":       {record(typeToken, object{"AccessorID": "t", "SecretID": secret, "ExpirationTime": secret})},
		`binding rule "b" of auth method "m"`: {
			record(typeBindingRule, object{"ID": "b", "AuthMethod": "m", "BindType": "odd"}), record(typeAuthMethod, object{"Name": "m"}),
		},
	} {
		found, _, err := read(append([][]byte{header()}, records...)...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("want %s in %v", want, err)
		}
		if found == nil {
			continue
		}
		// A live migration goes on with what is left, which must allow nothing.
		for _, o := range found.Objects {
			if o.AuthMethod != nil || o.BindingRule != nil || (o.Policy != nil && o.Policy.Rules != unreadable) {
				t.Errorf("%s: %+v was kept", want, o)
			}
		}
	}
	if _, err := acl.Parse(unreadable); err == nil {
		t.Error("the stand-in for unreadable rules can be read")
	}
}

func TestRecordsOfOtherReleases(t *testing.T) {
	found, _, err := read(header(),
		record(typeOldToken, object{"ID": "anonymous", "Type": "client", "Rules": `key "a" { policy = "deny" }`}),
		record(typeAuthMethod, object{"Name": "jwt", "Type": "jwt", "MaxTokenTTL": int64(60e9), "Config": object{"ClaimMappings": object{"a": "b"}, "BoundAudiences": []string{"c"}}}),
		record(typeAuthMethod, object{"Name": "browser", "Type": "oidc"}),
		record(typeQuery, object{"ID": "1", "Name": "peered", "Service": object{"Failover": object{"Targets": []object{{"Peer": "p"}}}}}),
		record(typeQuery, object{"ID": "2", "Name": "near", "Service": object{"Failover": object{"Targets": []object{{"Datacenter": "dc2"}}}}}),
		record(typeCatalog, object{"Node": "theirs", "PeerName": "p"}),
	)
	if err != nil || len(found.Objects) != 4 || len(found.External) != 0 {
		t.Fatalf("%v, %+v", err, found)
	}
	rules, method, token, query := found.Objects[0].Policy, found.Objects[1].AuthMethod, found.Objects[2].Token, found.Objects[3].Query
	if token.AccessorID != model.ACLAnonymousID || token.Policies[0].ID != rules.ID || !strings.Contains(rules.Rules, "key_prefix") {
		t.Errorf("got %+v with %+v", token, rules)
	}
	if method.Config != `{"BoundAudiences":["c"],"ClaimMappings":{"a":"b"}}` || method.MaxTokenTTL != 60e9 || !slices.Equal(query.Service.Failover.Datacenters, []string{"dc2"}) {
		t.Errorf("got %+v and %+v", method, query)
	}
	if report := printed(&found.Report); !strings.Contains(report, `"browser"`) || !strings.Contains(report, `"peered"`) {
		t.Error(report)
	}
}

// FuzzFrames checks the framer against the decoder, and skipping against keeping.
func FuzzFrames(f *testing.F) {
	f.Add(fixture(f)[:400])
	f.Add(record(0x92, []any{1.5, object{"a": []byte("b")}, -300}))
	f.Fuzz(func(t *testing.T, data []byte) {
		keeper, skipper := framer{in: bufio.NewReader(bytes.NewReader(data))}, framer{in: bufio.NewReader(bytes.NewReader(data))}
		value, err := keeper.next(true)
		if err != nil {
			return
		}
		_, err = skipper.next(false)
		if rest, _ := io.ReadAll(skipper.in); err != nil || !bytes.Equal(slices.Concat(value, rest), data) {
			t.Fatalf("kept %x, and skipped to %x: %v", value, rest, err)
		}
		var whole, alone any
		// The decoder reads past the end of an empty extension.
		extended := slices.ContainsFunc(value, func(b byte) bool { return b >= 0xc7 && b <= 0xc9 })
		if !extended && codec.Decode(data, &whole) == nil && codec.Decode(value, &alone) != nil {
			t.Fatalf("%x is not a whole value", value)
		}
	})
}
