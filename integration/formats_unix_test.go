//go:build unix

package integration

import (
	"archive/zip"
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/snapshot"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

var formatsOut = flag.String("write-fixtures", "", "make a data directory and a snapshot in this new `folder`; see testdata/README.md")

// formatsRoot is in the fixtures' state, and not in the config that opens them.
const formatsRoot = "f0000000-0000-4000-8000-000000000001"

// formatsEach runs a test on the fixtures of each format.
func formatsEach(t *testing.T, test func(t *testing.T, fixtures string)) {
	t.Parallel()
	for _, format := range []string{"format1", "format2"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			test(t, filepath.Join("testdata", format))
		})
	}
}

// formatsGenerations name two sets of data. In the data directory, the first is in a raft snapshot and the second in the log.
var formatsGenerations = []string{"early", "later"}

func formatsSecret(generation string) string {
	return fmt.Sprintf("f0000000-0000-4000-8000-00%x", generation)
}

func formatsServer(t *testing.T, hcl ...string) *harness.Node {
	s := harness.New(t).Server("fixture", 1, append([]string{
		`encrypt = "` + secureKey + `"`, `acl { enabled = true, default_policy = "deny", enable_token_persistence = true }`,
		wanTLS(t)("dc1"), `tls { internal_rpc { verify_incoming = false } }`, `auto_encrypt { allow_tls = true }`,
	}, hcl...)...)
	s.Token = formatsRoot
	return s
}

// formatsCA returns the auto_encrypt CA's certificate, which the first request makes.
func formatsCA(s *harness.Node) string {
	plain, tlsErr := tlsconf.New(tlsconf.Options{})
	key, _, keyErr := pki.NewKey()
	if err := errors.Join(tlsErr, keyErr); err != nil {
		s.T.Fatal(err)
	}
	public, _ := x509.MarshalPKIXPublicKey(key.Public())
	pool := transport.NewPool(&transport.Dialer{TLS: plain, Self: func() transport.Identity { return transport.Identity{Datacenter: "dc1"} }})
	defer pool.Close()
	server := pool.To(transport.Target{Addr: netip.AddrPortFrom(s.IP, 8300)})
	got, err := calls.AutoEncryptSign.Call(s.T.Context(), server, rpc.Options{Token: s.Token}, calls.AutoEncryptRequest{Node: "n", PublicKey: public})
	if err != nil {
		s.T.Fatal(err)
	}
	return got.CA
}

// formatsSeed writes one generation. "@" stands for its name.
func formatsSeed(s *harness.Node, generation string) {
	send := func(method, path, body string) string {
		s.T.Helper()
		r := s.HTTP(method, "/v1/"+strings.ReplaceAll(path, "@", generation), strings.ReplaceAll(body, "@", generation))
		if r.Status != http.StatusOK || r.Body == "false" {
			s.T.Fatalf("%s %s: %d %s", method, path, r.Status, r.Body)
		}
		var made struct{ ID, AccessorID string }
		_ = json.Unmarshal([]byte(r.Body), &made)
		return made.ID + made.AccessorID
	}
	send("PUT", "catalog/register", `{"Node":"@","Address":"192.0.2.1","TaggedAddresses":{"wan":"198.51.100.1"},"NodeMeta":{"rack":"r1"},
		"Service":{"ID":"@-1","Service":"@","Tags":["a","b"],"Port":80,"Meta":{"v":"1"},"Weights":{"Passing":7,"Warning":2}},
		"Check":{"CheckID":"@-check","Name":"check","Status":"warning","Output":"slow","ServiceID":"@-1"}}`)
	send("PUT", "coordinate/update", `{"Node":"@","Coord":{"Vec":[0.125,0,0,0,0,0,0,0],"Error":1,"Height":0.001}}`)
	session := send("PUT", "session/create", `{"Name":"@-session","Node":"@","NodeChecks":[],"Behavior":"delete","LockDelay":"3s","TTL":"24h"}`)
	send("PUT", "kv/@/lock?acquire="+session, "held")
	send("PUT", "kv/@/bytes?flags=42", "\x00\xff é")
	send("PUT", "txn", `[{"KV":{"Verb":"set","Key":"@/txn","Value":"dHhu"}},{"KV":{"Verb":"set","Key":"@/gone"}}]`)
	query := `{"Name":"@","Service":{"Service":"@","Tags":["a"],"Failover":{"Datacenters":["dc2"]}},"DNS":{"TTL":"9s"}}`
	send("POST", "query", query)
	send("PUT", "acl/policy", `{"Name":"@","Rules":"key_prefix \"@/\" { policy = \"read\" }"}`)
	send("PUT", "acl/role", `{"Name":"@","Policies":[{"Name":"@"}],"ServiceIdentities":[{"ServiceName":"@"}]}`)
	send("PUT", "acl/token", `{"SecretID":"`+formatsSecret(generation)+`","Description":"@-token","Roles":[{"Name":"@"}],"NodeIdentities":[{"NodeName":"@","Datacenter":"dc1"}]}`)
	send("PUT", "agent/service/register", `{"Name":"@-local","Port":81,"Tags":["l"],"Check":{"TTL":"1h","Notes":"@-notes"}}`)
	send("PUT", "agent/check/register", `{"Name":"@-node-check","TTL":"1h"}`)
	send("PUT", "operator/autopilot/configuration", `{"CleanupDeadServers":true,"LastContactThreshold":"300ms","MaxTrailingLogs":777,"ServerStabilizationTime":"2s"}`)

	// Deletions are log entries too.
	send("DELETE", "kv/@/gone", "")
	send("PUT", "catalog/register", `{"Node":"gone","Address":"192.0.2.9"}`)
	send("PUT", "session/destroy/"+send("PUT", "session/create", `{"Name":"gone","Node":"@","NodeChecks":[]}`), "")
	send("PUT", "catalog/deregister", `{"Node":"gone"}`)
	send("DELETE", "query/"+send("POST", "query", strings.ReplaceAll(query, "@", "gone")), "")
	for _, kind := range []string{"policy", "role", "token"} {
		send("DELETE", "acl/"+kind+"/"+send("PUT", "acl/"+kind, `{"Name":"gone","Description":"gone"}`), "")
	}
	secureWait(s, "GET", "/v1/coordinate/node/"+generation, "", 200, "0.125")
}

func formatsCheckState(t *testing.T, s *harness.Node) {
	for _, g := range formatsGenerations {
		for path, parts := range map[string][]string{
			"kv/@/bytes":     {`"Flags":42`, `"Value":"AP8gw6k="`},
			"kv/@/lock":      {`"LockIndex":1`, `"Session":"`, `"Value":"aGVsZA=="`},
			"kv/@/?keys":     {`["@/bytes","@/lock","@/txn"]`},
			"session/node/@": {`"Name":"@-session"`, `"LockDelay":3000000000`, `"Behavior":"delete"`, `"TTL":"24h"`},
			"health/service/@": {
				`"Address":"192.0.2.1"`, `"wan":"198.51.100.1"`, `"rack":"r1"`, `"ID":"@-1"`, `"Tags":["a","b"]`, `"Port":80`, `"v":"1"`,
				`"Passing":7`, `"CheckID":"@-check"`, `"Status":"warning"`, `"Output":"slow"`,
			},
			"coordinate/node/@":                {`"Vec":[0.125,`},
			"query/@/explain":                  {`"Datacenters":["dc2"]`, `"Tags":["a"]`},
			"query/@/execute":                  {`"ID":"@-1"`, `"TTL":"9s"`},
			"acl/policy/name/@":                {`key_prefix \"@/\"`},
			"acl/role/name/@":                  {`"ServiceName":"@"`},
			"acl/tokens":                       {`"Description":"@-token"`, `"NodeName":"@"`},
			"operator/autopilot/configuration": {`"MaxTrailingLogs":777`, `"LastContactThreshold":"300ms"`},
		} {
			body := s.HTTP("GET", "/v1/"+strings.ReplaceAll(path, "@", g), "").Body
			for _, part := range parts {
				harness.Contains(t, body, strings.ReplaceAll(part, "@", g))
			}
		}
		user := secureAs(s, formatsSecret(g))
		if read, write := user.HTTP("GET", "/v1/kv/"+g+"/txn?raw", ""), user.HTTP("PUT", "/v1/kv/"+g+"/txn", ""); read.Body != "txn" || write.Status != http.StatusForbidden {
			t.Errorf("the %s token reads %+v and writes %+v", g, read, write)
		}
	}
	for _, list := range []string{"kv/?keys", "catalog/nodes", "session/list", "query", "acl/policies", "acl/roles", "acl/tokens"} {
		if r := s.HTTP("GET", "/v1/"+list, ""); r.Status != http.StatusOK || strings.Contains(r.Body, "gone") {
			t.Errorf("%s has what was deleted: %d %s", list, r.Status, r.Body)
		}
	}
	if r := s.HTTP("PUT", "/v1/acl/bootstrap", ""); r.Status != http.StatusForbidden {
		t.Errorf("ACLs can be bootstrapped again: %d", r.Status)
	}
	if formatsCA(s) != s.Value("auto-encrypt-ca") {
		t.Error("the auto_encrypt CA has changed")
	}
	s.Put("new", "value")
}

func TestWriteFixtures(t *testing.T) {
	if *formatsOut == "" {
		t.Skip("this makes fixtures, and runs only with -write-fixtures")
	}
	s := formatsServer(t)
	harness.StartReady(s)
	secureWait(secureAs(s, ""), "PUT", "/v1/acl/bootstrap", `{"BootstrapSecret":"`+formatsRoot+`"}`, 200, "")
	s.CLI("acl", "set-agent-token", "agent", formatsRoot)
	s.CLI("acl", "set-agent-token", "dns", formatsSecret("early"))
	s.CLI("keyring", "-install", secureOtherKey)
	s.Put("auto-encrypt-ca", formatsCA(s))
	formatsSeed(s, "early")
	// A restore leaves a raft snapshot behind, and an empty log.
	secureWait(s, "PUT", "/v1/snapshot", s.HTTP("GET", "/v1/snapshot", "").Body, 200, "")
	formatsSeed(s, "later")
	secureWait(s, "GET", "/v1/catalog/services", "", 200, "later-local")
	s.Put("cluster-id", s.Join()["cluster_id"])
	backup := s.HTTP("GET", "/v1/snapshot", "").Body
	s.Stop()

	host, _ := os.Hostname()
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	err := fs.WalkDir(os.DirFS(s.DataDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, readErr := os.ReadFile(filepath.Join(s.DataDir, name))
		if bytes.Contains(data, []byte(s.Dir)) || (len(host) > 5 && bytes.Contains(data, []byte(host))) {
			return fmt.Errorf("%s names this machine", name)
		}
		w, err := archive.Create(name)
		if err == nil {
			_, err = w.Write(data)
		}
		return errors.Join(readErr, err)
	})
	// Mkdir fails on a folder that exists: fixtures are never replaced.
	if err == nil {
		err = errors.Join(archive.Close(), os.Mkdir(*formatsOut, 0o755))
	}
	if err == nil {
		err = errors.Join(os.WriteFile(filepath.Join(*formatsOut, "data.zip"), packed.Bytes(), 0o644), os.WriteFile(filepath.Join(*formatsOut, "backup.snap"), []byte(backup), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func formatsUnpack(t *testing.T, fixtures string) *harness.Node {
	s := formatsServer(t)
	archive, err := zip.OpenReader(filepath.Join(fixtures, "data.zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	if err := os.CopyFS(s.DataDir, archive); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestADataDirectoryOfEachFormatOpens(t *testing.T) { formatsEach(t, formatsOpen) }

func formatsOpen(t *testing.T, fixtures string) {
	s := formatsUnpack(t, fixtures)
	version := filepath.Join(s.DataDir, "format-version")
	original, _ := os.ReadFile(version)
	harness.WriteFile(t, version, "999\n")
	if s.Launch(); s.Wait() == 0 {
		t.Error("a newer format was opened")
	}
	harness.Contains(t, s.Log(), "format 999", "run the newer release")
	harness.WriteFile(t, version, string(original))

	harness.StartReady(s)
	s.WaitJoin("cluster_id", s.Value("cluster-id"))
	formatsCheckState(t, s)
	harness.Contains(t, s.CLI("keyring", "-list"), secureKey, secureOtherKey)
	secureWaitDNS(s, "early.service.consul", "192.0.2.1")
	for _, g := range formatsGenerations {
		harness.Contains(t, s.HTTP("GET", "/v1/agent/service/"+g+"-local", "").Body, `"Port":81`, `"Tags":["l"]`)
		harness.Contains(t, s.HTTP("GET", "/v1/agent/checks", "").Body, g+"-notes", g+"-node-check")
	}
}

func TestASnapshotOfEachFormatRestoresAndADamagedOneChangesNothing(t *testing.T) {
	formatsEach(t, formatsRestore)
}

func formatsRestore(t *testing.T, fixtures string) {
	file := filepath.Join(fixtures, "backup.snap")
	good, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var state []byte
	meta, err := snapshot.Read(bytes.NewReader(good), func(_ int64, r io.Reader) (err error) {
		state, err = io.ReadAll(r)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	repack := func(version int, state []byte) []byte {
		var out bytes.Buffer
		if err := snapshot.Write(&out, snapshot.Meta{Version: version, Index: meta.Index, Size: int64(len(state))}, bytes.NewReader(state)); err != nil {
			t.Fatal(err)
		}
		return out.Bytes()
	}
	changed := func(data []byte, at int, to byte) []byte { return slices.Concat(data[:at], []byte{to}, data[at+1:]) }

	s := formatsServer(t, secureACL)
	s.Token = secureRoot
	harness.StartReady(s)
	s.Put("mine", "kept")
	for _, bad := range []struct {
		archive []byte
		text    string
	}{
		{nil, "not a snapshot"},
		{good[:len(good)/2], "cut off"},
		{good[:len(good)-1], "cut off"},
		{changed(good, len(good)/2, ^good[len(good)/2]), "the snapshot is"},
		{repack(1, state[:len(state)-10]), "damaged"},
		{repack(99, state), "use the release that wrote it"},
		{repack(1, changed(state, len("MUSTER\x00"), 99)), "use a later release"},
	} {
		r := s.HTTP("PUT", "/v1/snapshot", string(bad.archive))
		harness.Contains(t, fmt.Sprint(r.Status, " ", r.Body), "400 ", bad.text, "nothing was restored")
		if keys := s.HTTP("GET", "/v1/kv/?keys", "").Body; keys != `["mine"]` {
			t.Fatalf("after a refused restore the keys are %s", keys)
		}
	}
	harness.Contains(t, s.CLI("snapshot", "inspect", file), meta.ID)
	s.CLI("snapshot", "restore", file)
	s.Token = formatsRoot
	formatsCheckState(t, s)
	if s.Value("mine") != "" {
		t.Error("the restore kept a key that the snapshot lacks")
	}
}

// The handshake is spelt out here, and not taken from the transport, since older releases depend on it.
const formatsGreeting = "\xF8MUSTER RPC\r\n\r\n"

type formatsVerdict struct {
	Version uint16
	Refusal string
}

func formatsDial(n *harness.Node, port uint16) net.Conn {
	n.T.Helper()
	conn, err := net.Dial("tcp", n.Addr(port))
	if err != nil {
		n.T.Fatal(err)
	}
	n.T.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	return conn
}

// formatsGreet offers a range of versions, and a field that this release does not know.
func formatsGreet(n *harness.Node, oldest, newest uint16) (net.Conn, formatsVerdict) {
	n.T.Helper()
	conn := formatsDial(n, 8300)
	offer, _ := codec.Encode(&struct{ Version, MinVersion, FromTheFuture uint16 }{newest, oldest, 1})
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16([]byte(formatsGreeting), uint16(len(offer))), offer...))
	head := make([]byte, len(formatsGreeting)+2)
	_, headErr := io.ReadFull(conn, head)
	body, _ := io.ReadAll(io.LimitReader(conn, int64(binary.BigEndian.Uint16(head[len(formatsGreeting):]))))
	var v formatsVerdict
	if err := errors.Join(headErr, codec.Decode(body, &v)); err != nil {
		n.T.Fatal(err)
	}
	return conn, v
}

func TestTheHandshakeFindsACommonVersion(t *testing.T) {
	t.Parallel()
	s := harness.New(t).Server("s1", 1).Start()
	for _, newest := range []uint16{1, transport.Version + 5} {
		if _, v := formatsGreet(s, 1, newest); v != (formatsVerdict{Version: min(newest, transport.Version)}) {
			t.Errorf("a peer of versions 1 to %d is told %+v", newest, v)
		}
	}
	for _, versions := range [][2]uint16{{transport.Version + 1, transport.Version + 5}, {0, 0}} {
		_, v := formatsGreet(s, versions[0], versions[1])
		harness.Contains(t, v.Refusal, "no protocol version in common", "upgrade the older one")
	}
}
