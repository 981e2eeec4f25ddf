//go:build outside

package discovery

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
)

const switchIP = "10.77.0.1"

func mustRun(t *testing.T, argv ...string) {
	t.Helper()
	if r := harness.Exec(t, os.Environ(), argv...); r.Code != 0 {
		t.Fatalf("%v: %s", argv, r.Output())
	}
}

// machine is a host name, a home directory and one address on the test's switch.
type machine struct {
	ip, home string
	enter    []string
}

func newMachine(t *testing.T, name, ip string) machine {
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS, Pdeathsig: syscall.SIGKILL}
	background(t, holder)
	pid := strconv.Itoa(holder.Process.Pid)
	mustRun(t, "ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", pid)
	mustRun(t, "ip", "link", "set", name, "master", "switch", "up")
	m := machine{ip: ip, home: t.TempDir(), enter: []string{"nsenter", "-t", pid, "-n", "-u"}}
	mustRun(t, append(m.enter, "sh", "-ec",
		`echo "$0" >/proc/sys/kernel/hostname; ip link set lo up; ip addr add "$1/24" dev eth0; ip link set eth0 up`, name, ip)...)
	return m
}

func background(t *testing.T, cmd *exec.Cmd) {
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func (m machine) command(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(m.enter[0], append(append(m.enter[1:len(m.enter):len(m.enter)], harness.Binary(t)), args...)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = m.home, harness.Environ(m.home, env...), harness.DieWithParent()
	return cmd
}

func (m machine) start(t *testing.T, env []string, args ...string) {
	cmd, log := m.command(t, env, args...), new(strings.Builder)
	cmd.Stdout, cmd.Stderr = log, log
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", m.ip, log.String()[max(0, log.Len()-4000):])
		}
	})
	background(t, cmd)
}

func (m machine) cli(t *testing.T, args ...string) string {
	t.Helper()
	out, err := m.command(t, nil, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("agent %v on %s: %v\n%s", args, m.ip, err, out)
	}
	return string(out)
}

// onSwitch offers a mock, which listens on loopback, to the machines, and returns its variables.
func onSwitch(t *testing.T, mockURL string, env []string) []string {
	addr := strings.TrimPrefix(mockURL, "http://")
	_, port, _ := net.SplitHostPort(addr)
	offered := net.JoinHostPort(switchIP, port)
	harness.ForwardTCP(t, offered, addr)
	return strings.Fields(strings.ReplaceAll(strings.Join(env, " "), addr, offered))
}

// An ECS command array and a Windows client's file, as they were written for Consul, with nothing added.
func TestConsulCommandAndConfigRunUnchanged(t *testing.T) {
	if !harness.Isolated(t) {
		return
	}
	mustRun(t, "sh", "-ec", "ip link add switch type bridge; ip addr add "+switchIP+"/24 dev switch; ip link set switch up")
	api, metadata := cloudmock.NewEC2(t), cloudmock.NewIMDS(t, cloudmock.Host{Region: "eu-west-1", Role: "agent"})
	env := append(onSwitch(t, api.URL, api.Env()), onSwitch(t, metadata.URL, metadata.Env())...)

	var servers []machine
	var listed []cloudmock.Instance
	for i := range 3 {
		m := newMachine(t, fmt.Sprint("server", i), fmt.Sprint("10.77.0.", 10+i))
		servers = append(servers, m)
		listed = append(listed, cloudmock.Instance{PrivateIP: m.ip, Tags: map[string]string{"aws:autoscaling:groupName": "ecs_cluster", "ConsulAutoJoin": "auto-join"}})
		api.Set(listed...)
		m.start(t, env, "agent", "-server", "-client=0.0.0.0", "-bootstrap-expect=3", "-datacenter=eu-west-1",
			"-retry-join=\"provider=aws tag_key=aws:autoscaling:groupName tag_value=ecs_cluster\"", "-log-level=TRACE")
	}
	client := newMachine(t, "client", "10.77.0.20")
	file := harness.WriteFile(t, filepath.Join(client.home, "client.hcl"), `
datacenter     = "eu-west-1"
data_dir       = "C:\\Consul\\data"
advertise_addr = "10.77.0.20"
bind_addr      = "0.0.0.0"
ui             = true
retry_join     = ["provider=aws tag_key=ConsulAutoJoin tag_value=auto-join"]
`)
	client.start(t, env, "agent", "-config-file="+file)

	for _, m := range append(servers, client) {
		m.cli(t, "wait", "-timeout="+harness.Patience.String())
	}
	client.cli(t, "kv", "put", "greeting", "hello")
	harness.Contains(t, servers[2].cli(t, "kv", "get", "greeting"), "hello")
	harness.Contains(t, client.cli(t, "members"), "10.77.0.10:8301", "10.77.0.20:8301")
	if _, err := os.Stat(filepath.Join(client.home, `C:\Consul\data`, "node-id")); err != nil {
		t.Errorf("on Linux the Windows path is one relative name: %v", err)
	}
	reply, err := http.Get("http://10.77.0.10:8500/v1/status/leader")
	if err != nil {
		t.Fatalf("-client=0.0.0.0 is not reachable from another host: %v", err)
	}
	_ = reply.Body.Close()
}
