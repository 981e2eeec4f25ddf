package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

// secureShell is one shell session that types the manual's commands.
type secureShell struct {
	t *testing.T
	// subnet, such as "127.70.3.", stands in for the manual's "127.0.0.".
	dir, subnet string
	in          io.Writer
	out         *bufio.Scanner
	abort       func()
}

func startSecureShell(t *testing.T) *secureShell {
	c, bin := harness.New(t), t.TempDir()
	if err := os.Symlink(harness.Binary(t), filepath.Join(bin, "agent")); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("sh", "-e")
	cmd.Dir, cmd.SysProcAttr = c.Dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = harness.Environ(c.Dir, "PATH="+bin+":"+os.Getenv("PATH"), `CONSUL_LOCAL_CONFIG={"log_level":"trace"}`)
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s := &secureShell{t: t, dir: c.Dir, subnet: strings.TrimSuffix(c.NextIP().String(), "10"), in: in, out: bufio.NewScanner(out)}
	s.abort = func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	t.Cleanup(func() {
		_, _ = io.WriteString(in, "exit\n")
		defer time.AfterFunc(harness.Patience, s.abort).Stop()
		_ = cmd.Wait()
		for _, name := range []string{"server-0", "server-1", "server-2", "client-0"} {
			if log := s.read(name + ".log"); t.Failed() {
				t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-2000):])
			}
		}
	})
	// However the shell ends, a killed test included, its agents end with it.
	s.run(`trap 'jobs -p > pids; kill -KILL $(cat pids) || true; wait' EXIT`)
	return s
}

// run returns what the commands print. One that fails ends the shell, and the test.
func (s *secureShell) run(commands string) string {
	s.t.Helper()
	harness.WriteFile(s.t, filepath.Join(s.dir, "step.sh"), strings.ReplaceAll(commands, "127.0.0.", s.subnet))
	defer time.AfterFunc(2*harness.Patience, s.abort).Stop()
	_, _ = io.WriteString(s.in, ". ./step.sh < /dev/null; echo; echo step done\n")
	var output strings.Builder
	for s.out.Scan() {
		if s.out.Text() == "step done" {
			return output.String()
		}
		output.WriteString(s.out.Text() + "\n")
	}
	s.t.Fatalf("these commands failed:\n%s\n%s", commands, &output)
	return ""
}

func (s *secureShell) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(s.dir, name))
	return strings.TrimSpace(string(data))
}

// presented returns the certificate that a port gives a caller who trusts the CA file as it is now.
func (s *secureShell) presented(host, port string) string {
	s.t.Helper()
	conn, err := tls.Dial("tcp", s.subnet+host+":"+port, s.credentials("").OutgoingRPC("dc1"))
	if err != nil {
		s.t.Fatal(err)
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String()
}

func (s *secureShell) credentials(name string) *tlsconf.Configurator {
	s.t.Helper()
	p := tlsconf.Protocol{CAFile: filepath.Join(s.dir, "consul-agent-ca.pem"), VerifyServerHostname: true}
	if name != "" {
		p.CertFile, p.KeyFile = filepath.Join(s.dir, name+".pem"), filepath.Join(s.dir, name+"-key.pem")
	}
	c, err := tlsconf.New(tlsconf.Options{InternalRPC: p, Datacenter: "dc1"})
	if err != nil {
		s.t.Fatal(err)
	}
	return c
}

func (s *secureShell) wantCertificatesInForce() {
	s.t.Helper()
	for n := range 3 {
		certs, err := pki.ParseCertificates(s.read(fmt.Sprintf("dc1-server-consul-%d.pem", n)))
		if err != nil {
			s.t.Fatal(err)
		}
		for _, port := range []string{"8300", "8501"} {
			if got := s.presented(fmt.Sprint(10+n), port); got != certs[0].SerialNumber.String() {
				s.t.Errorf("port %s of server-%d does not present the certificate in its file", port, n)
			}
		}
	}
}

// secureLoad writes, reads and blocks through a client until the function returned is called.
func secureLoad(t *testing.T, client *harness.Node) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	kv := client.API().KV()
	var wg sync.WaitGroup
	var index uint64
	for name, request := range map[string]func(i int) error{
		"write": func(i int) error {
			value := fmt.Sprint(i)
			if _, err := kv.Put(&api.KVPair{Key: "load", Value: []byte(value)}, nil); err != nil {
				return err
			}
			got, _, err := kv.Get("load", &api.QueryOptions{RequireConsistent: true})
			if err == nil && (got == nil || string(got.Value) != value) {
				return fmt.Errorf("wrote %s and read %v", value, got)
			}
			return err
		},
		"blocking read": func(int) error {
			_, meta, err := kv.Get("hello", &api.QueryOptions{WaitIndex: index, WaitTime: 200 * time.Millisecond})
			if err == nil {
				index = meta.LastIndex
			}
			return err
		},
		"member list": func(int) error {
			members, err := harness.Get[[]api.AgentMember](client, "/v1/agent/members")
			for _, m := range members {
				if m.Status != 1 {
					return fmt.Errorf("%s has status %d", m.Name, m.Status)
				}
			}
			return err
		},
	} {
		wg.Go(func() {
			for i := 0; i == 0 || ctx.Err() == nil; i++ {
				if err := request(i); err != nil {
					t.Errorf("%s %d failed: %v", name, i, err)
					return
				}
				// Steady, without starving the tests that run beside this one.
				notify.Sleep(ctx, 5*time.Millisecond, nil)
			}
		})
	}
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestTheOwnCAManualWorksAsTyped(t *testing.T) {
	t.Parallel()
	steps := commandsOf(t, "own-ca.md")
	if len(steps) != 6 {
		t.Fatalf("the page has %d blocks of commands, and this test knows what 6 are for", len(steps))
	}
	configure, startServers, startClient, rotateKey, rotateCerts, replaceCA := steps[0], steps[1], steps[2], steps[3], steps[4], steps[5]
	sh := startSecureShell(t)
	sh.run(configure + startServers)
	harness.Contains(t, sh.run(startClient), "client-0")
	client := &harness.Node{T: t, IP: netip.MustParseAddr(sh.subnet + "20"), Token: sh.read("management.token")}
	if log := sh.read("client-0.log"); strings.Contains(log, "needs node write") {
		t.Errorf("the client blamed its token while it waited for a certificate:\n%s", log)
	}
	// A member that failed, however briefly, would move its check's index.
	gossipChecks := func() (indexes string) {
		harness.Eventually(t, "four members in the catalog", func() error {
			checks, err := harness.Get[[]struct{ ModifyIndex uint64 }](client, "/v1/health/state/passing")
			if indexes = fmt.Sprint(checks); len(checks) != 4 {
				return errors.Join(err, errors.New(indexes))
			}
			return nil
		})
		return indexes
	}
	before, oldConfig := gossipChecks(), sh.read("common.hcl")

	stop := secureLoad(t, client)
	sh.run(rotateKey)
	oldKey, newKey := strings.Split(oldConfig, `"`)[1], strings.Split(sh.read("common.hcl"), `"`)[1]
	if out := sh.run(rotateCerts); strings.Contains(out, "encrypt") {
		t.Errorf("a reload asks for a restart, although the key is in use:\n%s", out)
	}
	sh.wantCertificatesInForce()
	sh.run(replaceCA)
	sh.wantCertificatesInForce()
	stop()
	if after := gossipChecks(); after != before {
		t.Errorf("a member flapped: the checks' indexes went from %s to %s", before, after)
	}
	secureOnlyServersActAsServers(t, sh, client)

	// The servers restart with the old key in their config, and must make every connection afresh.
	harness.WriteFile(t, filepath.Join(sh.dir, "common.hcl"), oldConfig+"\n")
	launch, _, _ := strings.Cut(startServers, "export ")
	sh.run(`jobs -p > pids; for p in $(cat pids); do if grep -qa server- /proc/$p/cmdline; then kill -KILL $p; wait $p || true; fi; done`)
	sh.run(strings.ReplaceAll(launch, " > ", " >> "))
	harness.Eventually(t, "a write after the restart", func() error {
		_, err := client.API().KV().Put(&api.KVPair{Key: "after"}, nil)
		return err
	})
	harness.Eventually(t, "the rotated key alone on every member", func() error {
		rings, err := harness.Get[[]api.KeyringResponse](client, "/v1/operator/keyring?local-only")
		if err == nil && (len(rings[0].Keys) != 1 || rings[0].Keys[newKey] != 4) {
			return fmt.Errorf("the keyring is %+v", rings)
		}
		return err
	})

	agentToken := strings.Split(sh.read("client.hcl"), `"`)[1]
	for _, name := range []string{"server-0", "server-1", "server-2", "client-0"} {
		log := sh.read(name + ".log")
		harness.Contains(t, log, "[DEBUG]")
		for _, secret := range []string{oldKey, newKey, client.Token, agentToken, "PRIVATE KEY"} {
			if strings.Contains(log, secret) {
				t.Errorf("the log of %s holds the secret %s", name, secret)
			}
		}
	}
}

func secureOnlyServersActAsServers(t *testing.T, sh *secureShell, client *harness.Node) {
	sh.run("agent tls cert create -client")
	var auto pki.Pair
	if err := json.Unmarshal([]byte(sh.read("client-0/auto-encrypt/state.json")), &auto); err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, filepath.Join(sh.dir, "auto.pem"), auto.Cert)
	harness.WriteFile(t, filepath.Join(sh.dir, "auto-key.pem"), auto.Key)
	info, err := client.TryInfo()
	if err != nil {
		t.Fatal(err)
	}
	target := transport.Target{Addr: netip.MustParseAddrPort(sh.subnet + "10:8300"), Datacenter: "dc1"}
	dialer := func(cert, raftID string) *transport.Dialer {
		return &transport.Dialer{TLS: sh.credentials(cert), Self: func() transport.Identity {
			return transport.Identity{Datacenter: "dc1", Cluster: info["retry_join_lan"]["cluster_id"], RaftID: raftID}
		}}
	}
	conn, err := dialer("dc1-server-consul-1", "another").Raft(t.Context(), target)
	if err != nil {
		t.Fatalf("a server's certificate cannot open a raft stream, so the refusals below prove nothing: %v", err)
	}
	_ = conn.Close()
	for _, cert := range []string{"dc1-client-consul-0", "auto", ""} {
		for _, raftID := range []string{"", "another"} {
			if _, err := dialer(cert, raftID).Raft(t.Context(), target); err == nil || !strings.Contains(err.Error(), "refused: ") {
				t.Errorf("raft with certificate %q and ID %q: %v", cert, raftID, err)
			}
		}
		if dialer(cert, "another").Probe(t.Context(), target) == nil {
			t.Errorf("certificate %q may call itself a server", cert)
		}
		pool := transport.NewPool(dialer(cert, ""))
		defer pool.Close()
		_, _, err := calls.KVGet.Call(t.Context(), pool.To(target), rpc.Options{Token: client.Token}, "hello")
		if (err == nil) != (cert != "") {
			t.Errorf("a read with certificate %q: %v", cert, err)
		}
		for _, method := range []string{"Formation.Pledge", "Formation.Adopt", "Raft.Depart"} {
			if _, err := pool.Call(t.Context(), target, &rpc.Request{Method: method, Options: rpc.Options{Token: client.Token}}); !rpc.Is(err, rpc.Denied) {
				t.Errorf("%s with certificate %q: %v", method, cert, err)
			}
		}
	}
}

func TestDataFilesArePrivateWhateverTheUmask(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	s := c.Server("s1", 1, `encrypt = "`+secureKey+`"`, secureACL, `acl { enable_token_persistence = true }`)
	s.Program, s.Token = []string{"sh", "-c", `umask 0; exec "$0" "$@"`, harness.Binary(t)}, secureRoot
	// An installer made the directory, with the usual mode.
	if err := os.Mkdir(s.DataDir, 0o755); err != nil {
		t.Fatal(err)
	}
	harness.StartReady(s)
	s.CLI("acl", "set-agent-token", "dns", secureRoot)
	s.HTTP("PUT", "/v1/agent/service/register", `{"Name":"web","Check":{"TTL":"1h"}}`)
	s.HTTP("PUT", "/v1/agent/check/pass/service:web", "")
	s.CLI("keyring", "-install", secureOtherKey)
	backup := filepath.Join(s.DataDir, "backup.snap")
	s.CLI("snapshot", "save", backup)
	s.CLI("snapshot", "restore", backup)
	s.Stop()
	var seen []string
	err := filepath.WalkDir(s.DataDir, func(path string, _ fs.DirEntry, err error) error {
		info, statErr := os.Stat(path)
		// The directory itself stays as it was made. Raft's library picks the modes of snapshots, inside a private folder.
		exempt := path == s.DataDir || strings.HasPrefix(path, filepath.Join(s.DataDir, "raft", "snapshots"))
		if err = errors.Join(err, statErr); err == nil && !exempt && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		seen = append(seen, path)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	harness.Contains(t, strings.Join(seen, "\n"), "local.keyring", "state.bin", "tokens")
}

func TestTheClosedClusterRecipeWorksAsTyped(t *testing.T) {
	t.Parallel()
	sh := startSecureShell(t)
	harness.Contains(t, sh.run(commandsOf(t, "security.md")[0]), "server", "client", "alive")
	if out := sh.run("CONSUL_HTTP_TOKEN= agent kv put a b || true"); !strings.Contains(out, "Permission denied") {
		t.Errorf("a write with no token gives %s", out)
	}
}

func commandsOf(t *testing.T, name string) (blocks []string) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", name))
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		blocks = append(blocks, m[1])
	}
	return blocks
}
