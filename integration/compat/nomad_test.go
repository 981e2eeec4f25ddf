//go:build outside && linux

package compat

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"example.com/muster/integration/harness"
)

const nomadServer = `server {
  enabled          = true
  bootstrap_expect = 1
  num_schedulers   = 1
}`

const nomadClient = `client {
  enabled           = true
  network_interface = "lo"
  cpu_total_compute = 2000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}`

// The task serves nothing: its HTTP check goes to a server of the test's. It ends by itself once its directory is gone.
const nomadJob = `job %[1]q {
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "while [ -e local/rendered ]; do sleep 0.2; done"]
      }
      template {
        destination = "local/rendered"
        change_mode = "noop"
        data        = "{{ key \"greeting\" }} {{ range service \"rpc.nomad\" }}{{ .Port }}{{ end }}"
      }
      service {
        name    = %[1]q
        address = "127.0.0.1"
        port    = "http"
        tags    = ["v1"]
        meta { v = "1" }
        check {
          type     = "http"
          path     = "/"
          interval = "1s"
          timeout  = "1s"
        }
        check {
          name     = "script"
          type     = "script"
          command  = "/bin/true"
          interval = "2s"
          timeout  = "2s"
        }
      }
      resources {
        cpu    = 50
        memory = 64
      }
    }
    network {
      port "http" { static = %[2]s }
    }
  }
}`

// nomadHome returns a directory and a copy of Nomad that the returned user can reach.
// As root, Nomad would make cgroups and mounts on the host, so it runs as nobody.
func nomadHome(t *testing.T) (dir, binary string, user *syscall.Credential) {
	if os.Getuid() != 0 {
		return t.TempDir(), program(t, "nomad"), nil
	}
	const nobody = 65534
	dir, err := os.MkdirTemp("", "nomad")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chown(dir, nobody, nobody))
	binary = filepath.Join(dir, "nomad")
	if r := harness.Exec(t, nil, "install", "-m", "755", program(t, "nomad"), binary); r.Code != 0 {
		t.Fatal(r.Output())
	}
	return dir, binary, &syscall.Credential{Uid: nobody, Gid: nobody}
}

// requestCounter is a proxy that counts requests by path.
type requestCounter struct {
	addr   string
	mu     sync.Mutex
	counts map[string]int
}

func countRequests(agent *harness.Node) *requestCounter {
	c := &requestCounter{counts: map[string]int{}}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.Addr(8500)})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		c.counts[r.URL.Path]++
		c.mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	agent.T.Cleanup(s.Close)
	c.addr = s.Listener.Addr().String()
	return c
}

func (c *requestCounter) count(path string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts["/v1/agent/"+path]
}

func TestNomadFindsItsServerAndRunsAHealthyService(t *testing.T) {
	t.Parallel()
	c, agent := cluster(t)
	agent.Put("greeting", "hello")
	dir, binary, user := nomadHome(t)
	start := func(name, consul, role string) (*daemon, string) {
		ip, config := c.NextIP().String(), filepath.Join(dir, name+".hcl")
		harness.WriteFile(t, config, fmt.Sprintf(`name = %q
			data_dir = %q
			bind_addr = %[3]q
			disable_update_check = true
			advertise { http = %[3]q, rpc = %[3]q, serf = %[3]q }
			consul { address = %q }
			%s`, name, filepath.Join(dir, name), ip, consul, role))
		must(t, os.Chmod(config, 0o644))
		return startDaemon(t, user, binary, "agent", "-config", config), "http://" + ip + ":4646/v1/"
	}
	_, nomad := start("server", agent.Addr(8500), nomadServer)
	waitFor(agent, "/v1/health/service/nomad?passing&tag=rpc", "4647")
	requests := countRequests(agent)
	client, _ := start("client", requests.addr, nomadClient)
	waitForURL(t, nomad+"nodes", `"Status":"ready"`)

	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()
	status, job, err := fetch("POST", nomad+"jobs/parse", encode(object{"JobHCL": fmt.Sprintf(nomadJob, "web", strings.Split(site.URL, ":")[2])}))
	if err == nil && status == http.StatusOK {
		status, job, err = fetch("POST", nomad+"jobs", `{"Job":`+job+`}`)
	}
	if status != http.StatusOK {
		t.Fatal(job, err)
	}
	waitFor(agent, "/v1/health/service/web?passing&tag=v1", `"Type":"http"`, `"Type":"ttl"`)
	files, _ := filepath.Glob(filepath.Join(dir, "client/alloc/*/t/local/rendered"))
	if len(files) != 1 {
		t.Fatalf("the template made %q", files)
	}
	text, err := os.ReadFile(files[0])
	must(t, err)
	harness.Contains(t, string(text), "hello 4647")

	// Nomad compares its services with the agent's every 30 s, and registers again any that differ.
	registered, syncs := requests.count("service/register")+requests.count("check/register"), requests.count("services")
	harness.Eventually(t, "Nomad's next sync", func() error {
		if requests.count("services") == syncs {
			return fmt.Errorf("it has made %d", syncs)
		}
		return nil
	})
	// The removal is part of a later sync, so that one has ended by then.
	_, _, err = fetch("DELETE", nomad+"job/web", "")
	must(t, err)
	waitFor(agent, "/v1/catalog/service/web?pretty", "[]\n")
	if again := requests.count("service/register") + requests.count("check/register") - registered; again != 0 {
		t.Errorf("Nomad made %d more registrations, with nothing changed", again)
	}
	waitForURL(t, nomad+"job/web/allocations", `"ClientStatus":"complete"`)
	for line := range strings.Lines(client.output()) {
		if strings.Contains(line, "[WARN]") && strings.Contains(line, "consul") && strings.Contains(line, "fingerprint") {
			t.Error(line)
		}
	}
}
