package integration

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
	"example.com/muster/internal/checklist"
)

type doctorReport struct {
	t    testing.TB
	text string
	checklist.Report
}

// doctorRun runs the doctor until it exits with code, since a cluster may still be settling.
func doctorRun(n *harness.Node, code int, args ...string) (report doctorReport) {
	n.T.Helper()
	harness.Eventually(n.T, fmt.Sprint("doctor to exit with ", code), func() error {
		r := n.TryCLI(append([]string{"doctor", "-format=json"}, args...)...)
		report = doctorReport{t: n.T, text: r.Output()}
		if err := json.Unmarshal([]byte(r.Stdout), &report.Report); err != nil || r.Code != code {
			return fmt.Errorf("it exited with %d:\n%s", r.Code, r.Output())
		}
		return nil
	})
	return report
}

// doctorOffline checks the node's config, with these settings added.
func doctorOffline(n *harness.Node, code int, hcl ...string) doctorReport {
	n.T.Helper()
	n.WriteConfig()
	args := []string{"-config-dir=" + n.ConfigDir()}
	for _, h := range hcl {
		args = append(args, "-hcl="+h)
	}
	return doctorRun(n, code, args...)
}

// want looks for a check whose words hold every part.
func (r doctorReport) want(subject, name, status string, parts ...string) {
	r.t.Helper()
	for _, c := range r.Checks {
		found := strings.HasPrefix(c.Subject, subject) && c.Name == name && string(c.Status) == status
		for _, part := range parts {
			found = found && strings.Contains(fmt.Sprint(c), part)
		}
		if found {
			return
		}
	}
	r.t.Errorf("no check %s/%s is %s with %q:\n%s", subject, name, status, parts, r.text)
}

func doctorFiles(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files[path] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestDoctorFollowsAClusterIntoAnOutage(t *testing.T) {
	t.Parallel()
	const acl = `acl { enabled = true, default_policy = "deny", tokens { agent_recovery = "rescue", initial_management = "root", agent = "root" } }`
	c := harness.New(t)
	servers, client := c.Form(3, explainKeyA, acl)
	if r := client.TryCLI("doctor"); r.Code != 1 || !strings.Contains(r.Stderr, "Permission denied") || r.Stdout != "" {
		t.Errorf("with no token: %+v", r)
	}
	for _, n := range append(servers, client) {
		n.Token = "rescue"
	}
	client.WaitJoin("servers_alive", "3")
	report := doctorRun(client, 0)
	for _, s := range servers {
		for _, name := range []string{"tcp", "key", "datacenter", "cluster", "identity", "udp", "rpc", "tls"} {
			report.want("peer "+s.Addr(8301)+" ("+s.Name+")", name, "ok")
		}
	}
	report.want("cluster", "call_back", "ok", client.Addr(8301))
	report.want("cluster", "quorum", "ok", "leads")
	harness.Contains(t, servers[0].CLI("doctor"), "\npeer "+servers[1].Addr(8301)+" (s2)\n  ok ", "this agent's own address", "Problems: 0.")

	client.HCL = append(client.HCL, "ports { dns = 8601 }")
	client.WriteConfig()
	doctorRun(client, 0).want("agent", "config", "warning", "ports.dns", "restart")
	client.HCL = append(client.HCL, "retry_joins = []")
	client.WriteConfig()
	doctorRun(client, 1).want("agent", "config", "failed", "retry_joins")

	servers[1].Kill()
	servers[2].Kill()
	servers[0].WaitJoin("reason", "quorum_lost")
	report = doctorRun(servers[0], 1)
	report.want("cluster", "quorum", "failed", "quorum_lost", "s2", "s3", "agent recover")
	report.want("peer "+servers[1].Addr(8301), "tcp", "failed", "refused")
	report.want("peer "+servers[1].Addr(8301), "key", "not_checked")
	doctorOffline(servers[1], 1).want("cluster", "quorum", "warning", "start this server")
}

func TestDoctorChecksAConfigAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := explainSingle(c, "s1", explainKeyA)
	peer, n := "peer "+server.Addr(8301), c.Client("c1", []*harness.Node{server}, explainKeyA)

	report := doctorOffline(n, 0)
	report.want(peer, "udp", "ok")
	report.want(peer, "rpc", "ok")
	report.want("cluster", "call_back", "not_checked")
	report.want("cluster", "quorum", "ok", "s1 has a leader")
	if _, err := os.Stat(n.DataDir); !os.IsNotExist(err) || len(server.Members()) != 1 || report.Running {
		t.Errorf("the data directory: %v; the members: %v", err, server.Members())
	}

	report = doctorOffline(n, 1, explainKeyB)
	report.want(peer, "tcp", "ok")
	report.want(peer, "key", "failed", "key_mismatch", "encrypt")
	report.want(peer, "datacenter", "not_checked")
	report.want("cluster", "quorum", "not_checked")
	doctorOffline(n, 1, `datacenter = "west"`).want(peer, "datacenter", "failed", "west", "dc1")
	doctorOffline(n, 1, `node_name = "s1"`).want(peer, "identity", "failed", "name_conflict")
	doctorOffline(n, 1, `bootstrap_expekt = 3`).want("agent", "config", "failed", "bootstrap_expect")
	doctorOffline(n, 1, fmt.Sprintf("data_dir = %q", filepath.Join(n.ConfigDir(), "00.hcl"))).want("agent", "data_dir", "failed")
	doctorOffline(n, 1, `tls { defaults { ca_file = "missing.pem", verify_outgoing = true } }`).want("agent", "certificate", "failed", "missing.pem")
	ca := explainCA(t)
	doctorOffline(n, 1, explainTLS(t, ca, ca, "c1", -time.Second)).want("agent", "certificate", "failed", "expired")
	taken := c.NextIP().String()
	harness.Listen(t, taken+":8500", func(net.Conn) {})
	doctorOffline(n, 1, fmt.Sprintf("client_addr = %q", taken)).want("agent", "port", "failed", "HTTP", "ports.http")

	// After a rotation only the saved keyring is right, and the config's key is stale.
	harness.StartReady(n)
	doctorOffline(n, 0).want("agent", "port", "not_checked", "is running")
	key := func(hcl string) string { return strings.Split(hcl, `"`)[1] }
	for _, step := range []string{"-install=" + key(explainKeyB), "-use=" + key(explainKeyB), "-remove=" + key(explainKeyA)} {
		harness.Eventually(t, "a step of the rotation", func() error {
			if r := server.TryCLI("keyring", step); r.Code != 0 {
				return fmt.Errorf("%+v", r)
			}
			return nil
		})
	}
	clone := c.Client("clone", []*harness.Node{server}, explainKeyA)
	if err := os.CopyFS(clone.DataDir, os.DirFS(n.DataDir)); err != nil {
		t.Fatal(err)
	}
	doctorOffline(clone, 1).want(peer, "identity", "failed", "id_conflict", filepath.Join(clone.DataDir, "node-id"))
	n.Kill()
	before := doctorFiles(t, n.DataDir)
	doctorOffline(n, 0).want(peer, "key", "ok")
	if after := doctorFiles(t, n.DataDir); !maps.Equal(before, after) {
		t.Errorf("the data directory went from %v to %v", before, after)
	}

	if r := n.TryCLI("doctor"); r.Code != 1 || !strings.Contains(r.Stderr, "-config-dir") {
		t.Errorf("with no agent and no config: %+v", r)
	}
	harness.Contains(t, n.TryCLI("doctor", "-dev", "-token=x").Stderr, "give one kind")
}

func TestDoctorForeseesAFounding(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers := c.Servers(3)
	servers[0].Start()
	c.Client("c1", servers).Start().WaitJoin("servers_alive", "1")
	doctorOffline(servers[2], 1).want("cluster", "quorum", "failed", "2 of 3")
	servers[1].Start()
	doctorOffline(servers[2], 0).want("cluster", "quorum", "ok", "3 of 3")
	doctorOffline(servers[2], 1, "bootstrap_expect = 5").want("cluster", "quorum", "failed", "expect_mismatch", "s3=5", "s1=3")
}

func TestDoctorSpellsTheIAMStatementAndSharesRuns(t *testing.T) {
	t.Parallel()
	c, ec2 := harness.New(t), cloudmock.NewEC2(t)
	ec2.Fail(cloudmock.Fault{Status: 403})
	n := c.Server("s1", 1)
	n.RetryJoin, n.Env = []string{"provider=aws tag_key=Role tag_value=server timeout=2s"}, append(cloudmock.StaticAWSEnv(), ec2.Env()...)
	doctorOffline(n, 1).want("retry_join", "source", "failed", "access_denied", `"Action": ["ec2:DescribeInstances"]`)

	harness.StartReady(n)
	ec2.Fail(cloudmock.Fault{Silent: true})
	const callers = 20
	before := ec2.Requests()
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			if report, err := harness.Get[checklist.Report](n, "/v1/agent/doctor"); err != nil || report.Problems == 0 {
				t.Errorf("got %+v, %v", report, err)
			}
		})
	}
	wg.Wait()
	if made := ec2.Requests() - before; made == 0 || made >= callers/2 {
		t.Errorf("%d callers caused %d look-ups", callers, made)
	}
}
