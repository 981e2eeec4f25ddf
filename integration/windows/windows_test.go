//go:build outside

package windows

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

const (
	alive, left = 1, 3
	logs        = `C:\ProgramData\Muster\logs\`
)

// All share one build and one Wine, which are most of the cost.
func TestUnderWine(t *testing.T) {
	w := startWine(t)
	for name, test := range map[string]func(*testing.T, *wine){
		"client joins Linux servers": clientJoins, "server keeps its data": serverKeepsData, "service restarts": serviceRestarts,
		"service made with sc": serviceMadeWithSC, "service errors": serviceErrors,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, w)
		})
	}
}

func waitMember(t *testing.T, observer *harness.Node, name string, status int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(name, " to have the status ", status), func() error {
		if members := observer.Members(); members[name] != status {
			return fmt.Errorf("the members are %v", members)
		}
		return nil
	})
}

func waitReady(t *testing.T, n *harness.Node) {
	t.Helper()
	harness.Eventually(t, n.Name+" to be ready", func() error {
		_, err := harness.Get[struct{}](n, "/v1/agent/ready")
		return err
	})
}

func clientJoins(t *testing.T, w *wine) {
	c := harness.New(t)
	servers := c.Servers(3)
	w.write(t, `C:\scripts\servers.cmd`, "@echo "+strings.Join(harness.Addrs(servers...), ":8301 ")+":8301"+"\n")
	w.write(t, `C:\scripts\check.cmd`, "@echo the disk is nearly full\n@exit 1\n")
	client := w.adopt(t, c.Node("win"), `
		retry_join = ["timeout=1m exec=cmd.exe /c C:\\scripts\\servers.cmd"]
		enable_local_script_checks = true
		check { name = "disk", args = ["cmd.exe", "/c", "C:\\scripts\\check.cmd"], interval = "2s", timeout = "1m" }`)
	harness.StartReady(append(servers, client)...)

	if info, err := client.TryInfo(); err != nil || info["runtime"]["os"] != "windows" {
		t.Fatalf("the client runs on %q (%v)", info["runtime"]["os"], err)
	}
	client.Put("from", "windows")
	if got := servers[0].Value("from"); got != "windows" {
		t.Errorf("a server read %q", got)
	}
	harness.Eventually(t, "the script's result", func() error {
		checks, err := harness.Get[[]api.HealthCheck](servers[0], "/v1/health/state/warning")
		if len(checks) != 1 || !strings.Contains(checks[0].Output, "the disk is nearly full") {
			return fmt.Errorf("the warnings are %v (%w)", checks, err)
		}
		return nil
	})
	harness.Contains(t, client.CLI("members"), client.Addr(w.gossipPort(t, client)), servers[2].Addr(8301))
	if !exists(w.path(`C:\Muster Test\données\win`)) {
		t.Error("the data directory is not where the config put it")
	}
}

func serverKeepsData(t *testing.T, w *wine) {
	c := harness.New(t)
	server := w.adopt(t, c.Server("winserver", 1), "")
	client := c.Node("c1")
	client.RetryJoin = []string{server.Addr(w.gossipPort(t, server))}
	harness.StartReady(server, client)
	client.Put("kept", "yes")
	id := server.Join()["cluster_id"]
	server.Kill()
	// Wine frees a dead process's sockets a moment later.
	harness.Eventually(t, "the ports", func() error { return portsFree(t, w, server) })
	harness.StartReady(server)
	if got := client.Value("kept"); got != "yes" {
		t.Errorf("after a restart, the value is %q", got)
	}
	if again := server.Join()["cluster_id"]; id == "" || again != id {
		t.Errorf("the cluster was %q, and is %q", id, again)
	}
}

func portsFree(t *testing.T, w *wine, n *harness.Node) error {
	gossip := w.gossipPort(t, n)
	for _, port := range []uint16{8300, 8500, gossip} {
		if conn, err := net.Dial("tcp", n.Addr(port)); err == nil {
			_ = conn.Close()
			return fmt.Errorf("the port %d is still open", port)
		}
	}
	udp, err := net.ListenPacket("udp", n.Addr(gossip))
	if err != nil {
		return err
	}
	return udp.Close()
}

// serviceConfig writes a config for a node that the harness does not start, and returns its directory.
func serviceConfig(t *testing.T, w *wine, n *harness.Node, hcl string) string {
	dir := `C:\Muster Test\` + n.Name
	w.writeUTF16(t, dir+`\agent.hcl`, fmt.Sprintf("node_name = %q\ndata_dir = %q\nbind_addr = %q\nclient_addr = %[3]q\nretry_join = %s\n%s",
		n.Name, dir+`\data`, n.IP, harness.List(n.RetryJoin...), hcl+w.portsHCL(t, n)))
	t.Cleanup(func() {
		if log := w.read(t, logs+n.Name+"*"); t.Failed() {
			t.Logf("the logs of %s end:\n%s", n.Name, log[max(0, len(log)-5000):])
		}
	})
	return dir
}

func serviceRestarts(t *testing.T, w *wine) {
	c := harness.New(t)
	servers := c.Servers(1)
	harness.StartReady(servers...)
	client := c.Node("muster")
	client.RetryJoin = []string{servers[0].Addr(8301)}
	// The final backslash is what tab completion leaves.
	w.run(t, program, "service", "install", "-config-dir="+serviceConfig(t, w, client, "")+`\`)
	w.run(t, program, "service", "start")
	w.run(t, program, "service", "start")
	waitReady(t, client)
	w.run(t, program, "service", "stop")
	waitMember(t, servers[0], client.Name, left)

	for i := range 20 {
		w.run(t, program, "service", "start")
		client.HTTP("GET", "/v1/agent/self", "")
		w.run(t, program, "service", "stop")
		if err := portsFree(t, w, client); err != nil {
			t.Fatalf("after stop %d: %v", i+1, err)
		}
	}
	w.run(t, program, "service", "start")
	waitReady(t, client)
	waitMember(t, servers[0], client.Name, alive)
	w.run(t, program, "service", "uninstall")
	must(t, portsFree(t, w, client))
	w.refused(t, []string{program, "service", "start"}, "there is no service muster")

	harness.Contains(t, w.read(t, logs+"muster-*.log"), "Muster agent running", "leaving the cluster")
	if files := strings.Count(w.read(t, logs+"muster-*.log"), "Muster agent running"); files > 11 {
		t.Errorf("the logs of %d runs were kept; want at most 11", files)
	}
}

// Consul's own guide for Windows makes its service like this.
func serviceMadeWithSC(t *testing.T, w *wine) {
	server := harness.New(t).Node("consul")
	const base = "server = true\nbootstrap_expect = 1\nlog_file = \"C:/Muster Test/consul/own.log\"\n"
	dir := serviceConfig(t, w, server, base)
	w.run(t, "sc", "create", "consul", "binPath=", fmt.Sprintf(`"%s" agent "-config-dir=%s"`, program, dir), "start=", "auto")
	w.run(t, program, "service", "start", "-name=consul")
	waitReady(t, server)
	server.HTTP("PUT", "/v1/kv/kept", "yes")
	w.run(t, program, "service", "stop", "-name=consul")
	if log := w.read(t, dir+`\own-*.log`); !strings.Contains(log, "Muster agent running") || strings.Contains(log, "leaving the cluster") {
		t.Errorf("want a server that ran and did not leave:\n%s", log)
	}
	if log := w.read(t, logs+"consul-*.log"); log != "" {
		t.Errorf("with log_file set, the default log holds:\n%s", log)
	}

	serviceConfig(t, w, server, base+"leave_on_terminate = true\nperformance { leave_drain_time = \"100ms\" }")
	w.run(t, program, "service", "start", "-name=consul")
	waitReady(t, server)
	if got := server.HTTP("GET", "/v1/kv/kept?raw", "").Body; got != "yes" {
		t.Errorf("after a restart, the value is %q", got)
	}
	w.run(t, program, "service", "uninstall", "-name=consul")
	harness.Contains(t, w.read(t, dir+`\own-*.log`), "leaving the cluster")
}

func serviceErrors(t *testing.T, w *wine) {
	n := harness.New(t).Node("broken")
	dir := serviceConfig(t, w, n, "retry_jion = []")
	install, start := []string{program, "service", "install", "-name=broken", "-config-dir=" + dir}, []string{program, "service", "start", "-name=broken"}
	w.refused(t, install, "agent.hcl:6", `did you mean "retry_join"`)
	serviceConfig(t, w, n, "")
	w.run(t, install...)
	w.refused(t, install, "exists already")

	serviceConfig(t, w, n, "retry_jion = []")
	w.refused(t, start, "did not start", "agent.hcl:6")
	harness.Contains(t, w.read(t, logs+"broken.error.txt"), "agent.hcl:6")

	serviceConfig(t, w, n, "")
	w.run(t, start...)
	if _, err := os.Stat(w.path(logs + "broken.error.txt")); err == nil {
		t.Error("the old error outlived a good start")
	}
	w.run(t, program, "service", "uninstall", "-name=broken")
}
