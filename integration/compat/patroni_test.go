//go:build outside && linux

package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
)

// The timers are Patroni's defaults, but for loop_wait, which makes it call ten times as often.
const patroniConfig = `scope: demo
name: %[1]s
restapi: {listen: "%[2]s:8008", connect_address: "%[2]s:8008"}
consul: {host: %[3]q, register_service: true, service_check_interval: 1s}
bootstrap:
  dcs: {ttl: 30, loop_wait: 1, retry_timeout: 10}
  initdb: [no-sync, {locale: C}]
  pg_hba: ["local all all trust", "host all all 127.0.0.0/8 trust", "host replication all 127.0.0.0/8 trust"]
postgresql:
  listen: "%[2]s:5432"
  connect_address: "%[2]s:5432"
  data_dir: %[4]s/data
  pgpass: %[4]s/pgpass
  basebackup: [no-sync, {checkpoint: fast}]
  parameters: {unix_socket_directories: "", shared_buffers: 16MB, fsync: "off", jit: "off", dynamic_shared_memory_type: mmap}
  authentication: {superuser: {username: postgres, password: p}, replication: {username: rep, password: p}}
watchdog: {mode: "off"}
`

type patroni struct {
	*daemon
	t  *testing.T
	ip string
}

func startPatroni(t *testing.T, c *harness.Cluster, name string, agent *harness.Node) patroni {
	path, err := exec.LookPath("patroni")
	if err != nil {
		t.Fatalf("%v; .ci/install unpacks it from Debian", err)
	}
	ip := c.NextIP().String()
	// PostgreSQL refuses to run as root, and outlives Patroni unless their namespaces end.
	return patroni{t: t, ip: ip, daemon: startDaemon(t, nil, "unshare", "--map-user=65534", "--map-group=65534", "--ipc", "--pid", "--mount-proc", "--kill-child",
		path, writeFile(t, "patroni.yml", patroniConfig, name, ip, agent.Addr(8500), t.TempDir()))}
}

// wait waits until it has the role, and has got through to the agent since now.
func (p patroni) wait(role string, timeline int) {
	p.t.Helper()
	since := time.Now().Unix()
	harness.Eventually(p.t, "Patroni to be "+role, func() error {
		var status struct {
			State, Role string
			Timeline    int
			LastSeen    int64 `json:"dcs_last_seen"`
		}
		_, body, err := fetch("GET", "http://"+p.ip+":8008/patroni", "")
		_ = json.Unmarshal([]byte(body), &status)
		return harness.Expect(status.State == "running" && status.Role == role && status.Timeline == timeline && status.LastSeen > since, "%s %v", body, err)
	})
}

func (p patroni) waitForDNS(agent *harness.Node, name string) {
	p.t.Helper()
	harness.Eventually(p.t, name, func() error {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), agent.Addr(8600))
		return harness.Expect(err == nil && len(reply.Answer) == 1 && dns.Field(reply.Answer[0], 1) == p.ip, "%v %v", reply, err)
	})
}

func TestPatroniKeepsItsPrimaryWhileServersFail(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers, agent := c.Form(3)
	primary := startPatroni(t, c, "pg1", agent)
	primary.wait("master", 1)
	replica := startPatroni(t, c, "pg2", agent)
	replica.wait("replica", 1)
	primary.waitForDNS(agent, "master.demo.service.consul.")

	lock := func() (held string) {
		harness.Eventually(t, "the leader key", func() error {
			pairs, err := harness.Get[[]api.KVPair](agent, "/v1/kv/service/demo/leader?consistent")
			if err == nil {
				held = fmt.Sprintf("%s with session %s since %d", pairs[0].Value, pairs[0].Session, pairs[0].CreateIndex)
			}
			return err
		})
		return held
	}
	first := lock()
	undisturbed := func(by string) {
		t.Helper()
		agent.Put("writable", by)
		primary.wait("master", 1)
		if now, log := lock(), strings.ToLower(primary.output()); now != first || strings.Contains(log, "demot") {
			t.Fatalf("after %s the lock is held by %s, and was by %s; the log says whether it demoted", by, now, first)
		}
	}

	leader, _ := harness.Leader(servers...)
	leader.Kill()
	undisturbed("a killed leader")
	harness.StartReady(leader)
	agent.WaitVoters(servers...)

	leader, others := harness.Leader(servers...)
	leader.Signal(syscall.SIGSTOP)
	harness.Leader(others...)
	undisturbed("a paused leader")
	leader.Signal(syscall.SIGCONT)

	for _, server := range servers {
		agent.WaitHealthy()
		server.Stop()
		harness.StartReady(server)
		agent.WaitVoters(servers...)
	}
	undisturbed("a rolling restart")

	if status, body, err := fetch("POST", "http://"+primary.ip+":8008/switchover", `{"leader": "pg1", "candidate": "pg2"}`); status != http.StatusOK {
		t.Fatal(status, body, err)
	}
	replica.wait("master", 2)
	replica.waitForDNS(agent, "master.demo.service.consul.")
}
