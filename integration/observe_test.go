package integration

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
)

func observeFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestAlertedAndDocumentedMetricsAreExported(t *testing.T) {
	t.Parallel()
	files := newCertFiles(t, t.TempDir(), 90*24*time.Hour)
	servers := harness.New(t).Servers(3, files.hcl(), fmt.Sprintf(`audit { enabled = true, sink "s" { path = %q } }`, t.TempDir()))
	scrape := func(n *harness.Node) string { return n.HTTP("GET", "/v1/agent/metrics?format=prometheus", "").Body }
	backups := fmt.Sprintf("backup { target = %q }", filepath.Dir(servers[0].Dir))
	for _, s := range servers {
		s.HCL = append(s.HCL, backups)
	}
	servers[0].Start().WaitJoin("reason", "refused")
	early := scrape(servers[0])
	harness.Contains(t, early, `consul_retry_join_reason{pool="lan",reason="refused"} 1`, "consul_cluster_has_leader 0")

	harness.StartReady(servers[1:]...)
	leader, _ := harness.Leader(servers...)
	leader.Put("k", "v")
	named := regexp.MustCompile(`consul_\w+`).FindAllString(observeFile(t, "deploy/prometheus/alerts.yml"), -1)
	docs := observeFile(t, "docs/metrics.md")
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+_\\w+)` \\|").FindAllStringSubmatch(docs, -1) {
		named = append(named, "consul_"+row[1])
	}
	if len(named) < 30 {
		t.Fatalf("found only %q", named)
	}
	var text string
	harness.Eventually(t, "every metric", func() error {
		_, _ = dns.Exchange(new(dns.Msg).SetQuestion("consul.service.consul.", dns.TypeA), leader.Addr(8600))
		text = early + scrape(leader)
		for _, name := range named {
			if !regexp.MustCompile(`(?m)^` + name + `(_count)?[ {]`).MatchString(text) {
				return fmt.Errorf("%s is not exported", name)
			}
		}
		return nil
	})
	harness.Contains(t, text, `consul_retry_join_state{pool="lan",state="joined"} 1`, `consul_server_voters{reach="no"}`, `rcode="NOERROR"`, `status="200"`)
	for _, m := range regexp.MustCompile(`(?m)^# TYPE consul_(\w+)`).FindAllStringSubmatch(text, -1) {
		if family, _, _ := strings.Cut(m[1], "_"); !strings.Contains(docs, "`"+m[1]+"`") && !strings.Contains(docs, "`"+family+"_*`") {
			t.Errorf("docs/metrics.md does not have %s", m[1])
		}
	}
	harness.Contains(t, leader.HTTP("GET", "/v1/agent/metrics", "").Body, "consul.retry_join.attempts")
}

// observeBundle runs agent debug, and returns the bundle's files, with profiles unpacked, and its problems.
func observeBundle(t *testing.T, n *harness.Node) (files, problems map[string]string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bundle.tar.gz")
	n.CLI("debug", "-duration=3s", "-interval=1s", "-output="+path)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	unzip := func(data []byte) []byte {
		r, err := gzip.NewReader(bytes.NewReader(data))
		check(err)
		data, err = io.ReadAll(r)
		check(err)
		return data
	}
	if info, err := os.Stat(path); err != nil || (runtime.GOOS != "windows" && info.Mode().Perm() != 0o600) {
		t.Fatalf("the bundle is not private: %v, %v", info, err)
	}
	packed, err := os.ReadFile(path)
	check(err)
	files = map[string]string{}
	for archive := tar.NewReader(bytes.NewReader(unzip(packed))); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		data, err := io.ReadAll(archive)
		check(err)
		if strings.HasSuffix(header.Name, ".prof") {
			data = unzip(data)
		}
		files[strings.TrimPrefix(header.Name, "bundle/")] = string(data)
	}
	var index struct{ Problems map[string]string }
	check(json.Unmarshal([]byte(files["index.json"]), &index))
	return files, index.Problems
}

func TestDebugBundleHoldsNoSecret(t *testing.T) {
	t.Parallel()
	const root, canary = "ca9a4100-0000-4000-8000-000000000001", "ca9a4100"
	gossipKey := base64.StdEncoding.EncodeToString([]byte("canary-gossip-key-of-32-bytes-ok"))
	c := harness.New(t)
	nobody := c.NextIP().String()
	n := c.Server("s1", 1, `enable_debug = true
		acl { enabled = true, default_policy = "deny", tokens {
			initial_management = "`+root+`", agent_recovery = "ca9a4100-recovery", replication = "ca9a4100-replication", dns = "ca9a4100-dns"
		} }
		service { name = "web", token = "ca9a4100-service", check {
			http = "http://user:ca9a4100-url@`+nobody+`:1/", header { Authorization = ["ca9a4100-header"] }, interval = "1s"
		} }`)
	n.Args = []string{"-encrypt=" + gossipKey}
	n.RetryJoin = []string{"provider=aws region=us-east-1 tag_key=k tag_value=v access_key_id=AKIAEXAMPLE secret_access_key=ca9a4100-join endpoint=http://" + nobody + ":1"}
	n.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	harness.StartReady(n)
	if r := n.HTTP("GET", "/debug/pprof/heap", ""); r.Status != http.StatusForbidden {
		t.Errorf("a profile with no token: %d", r.Status)
	}
	n.Token = root
	n.Put("password", "ca9a4100-value")
	if r := n.HTTP("GET", "/debug/pprof/cmdline", ""); r.Status != http.StatusNotFound {
		t.Errorf("the command line: %d %s", r.Status, r.Body)
	}

	// Keep the agent logging about requests and settings that hold secrets.
	var busy sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer busy.Wait()
	defer stop()
	busy.Go(func() {
		for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
			_, _ = n.TryHTTP("GET", "/v1/kv/password?token=ca9a4100-query", "")
			_, _ = n.TryHTTP("PUT", "/v1/agent/reload", "")
		}
	})
	var files, problems map[string]string
	harness.Eventually(t, "a bundle with log lines", func() error {
		if files, problems = observeBundle(t, n); !strings.Contains(files["agent.log"], "request failed") {
			return fmt.Errorf("the log is %q, and the problems are %q", files["agent.log"], problems)
		}
		return nil
	})
	samples := 0
	for name, text := range files {
		for _, secret := range []string{canary, gossipKey, "canary-gossip"} {
			if at := strings.Index(text, secret); at >= 0 {
				t.Errorf("%s holds a secret: %.200s", name, text[max(0, at-100):])
			}
		}
		if strings.HasSuffix(name, ".prom") {
			samples++
		}
	}
	if samples != 4 {
		t.Errorf("got %d samples of the metrics; problems: %q", samples, problems)
	}
	for name, want := range map[string]string{
		"agent.json": `"NodeName": "s1"`, "members.json": n.IP.String(), "join.json": "provider=aws", "join-end.json": "Timeline", "doctor.json": "Problems",
		"raft.json": n.Addr(8300), "pprof/cpu.prof": "nanoseconds", "pprof/heap.prof": "inuse_space", "pprof/goroutines.txt": "raft",
	} {
		if !strings.Contains(files[name], want) {
			t.Errorf("%s lacks %q; its problem is %q", name, want, problems[name])
		}
	}
}

func TestDebugBundleNeedsNoLeader(t *testing.T) {
	t.Parallel()
	n := harness.New(t).Servers(3)[0].Start()
	n.WaitJoin("reason", "refused")
	files, problems := observeBundle(t, n)
	harness.Contains(t, files["join.json"], "refused")
	harness.Contains(t, problems["pprof/cpu.prof"], "enable_debug")
	for _, path := range []string{"/", "/ui/"} {
		harness.Contains(t, n.HTTP("GET", path, "").Body, "ui_config")
	}
}
