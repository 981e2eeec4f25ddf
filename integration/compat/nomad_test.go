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
      consul {}
      config {
        command = "/bin/sh"
        args    = ["-c", "echo $CONSUL_TOKEN > local/token; while [ -e local/rendered ]; do sleep 0.2; done"]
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

// nomadHome is a directory and a copy of Nomad that its user can reach.
// As root, Nomad would make cgroups and mounts on the host, so it runs as nobody.
type nomadHome struct {
	t           *testing.T
	cluster     *harness.Cluster
	dir, binary string
	user        *syscall.Credential
}

func newNomadHome(t *testing.T, c *harness.Cluster) nomadHome {
	if os.Getuid() != 0 {
		return nomadHome{t, c, t.TempDir(), program(t, "nomad"), nil}
	}
	const nobody = 65534
	dir, err := os.MkdirTemp("", "nomad")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chown(dir, nobody, nobody))
	binary := filepath.Join(dir, "nomad")
	if r := harness.Exec(t, nil, "install", "-m", "755", program(t, "nomad"), binary); r.Code != 0 {
		t.Fatal(r.Output())
	}
	return nomadHome{t, c, dir, binary, &syscall.Credential{Uid: nobody, Gid: nobody}}
}

// start returns an agent and the URL of its API. settings go into its consul block.
func (h nomadHome) start(name, consul, settings, role string) (*daemon, string) {
	ip, config := h.cluster.NextIP().String(), filepath.Join(h.dir, name+".hcl")
	harness.WriteFile(h.t, config, fmt.Sprintf(`name = %q
		data_dir = %q
		bind_addr = %[3]q
		disable_update_check = true
		advertise { http = %[3]q, rpc = %[3]q, serf = %[3]q }
		consul {
		  address = %q
		  %s
		}
		%s`, name, filepath.Join(h.dir, name), ip, consul, settings, role))
	must(h.t, os.Chmod(config, 0o644))
	return startDaemon(h.t, h.user, h.binary, "agent", "-config", config), "http://" + ip + ":4646/v1/"
}

// taskFile waits for a file of the one task, and returns its text.
func (h nomadHome) taskFile(name string) (text string) {
	harness.Eventually(h.t, "the task's file "+name, func() error {
		files, _ := filepath.Glob(filepath.Join(h.dir, "client/alloc/*/t/local", name))
		if len(files) != 1 {
			return fmt.Errorf("there are %q", files)
		}
		data, err := os.ReadFile(files[0])
		text = strings.TrimSpace(string(data))
		return harness.Expect(text != "", "it is empty (%v)", err)
	})
	return text
}

func runJob(t *testing.T, nomad, name string) {
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(site.Close)
	status, job, err := fetch("POST", nomad+"jobs/parse", encode(object{"JobHCL": fmt.Sprintf(nomadJob, name, strings.Split(site.URL, ":")[2])}))
	if err == nil && status == http.StatusOK {
		status, job, err = fetch("POST", nomad+"jobs", `{"Job":`+job+`}`)
	}
	if status != http.StatusOK {
		t.Fatal(job, err)
	}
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
	home := newNomadHome(t, c)
	_, nomad := home.start("server", agent.Addr(8500), "", nomadServer)
	waitFor(agent, "/v1/health/service/nomad?passing&tag=rpc", "4647")
	requests := countRequests(agent)
	client, _ := home.start("client", requests.addr, "", nomadClient)
	waitForURL(t, nomad+"nodes", `"Status":"ready"`)

	runJob(t, nomad, "web")
	waitFor(agent, "/v1/health/service/web?passing&tag=v1", `"Type":"http"`, `"Type":"ttl"`)
	harness.Contains(t, home.taskFile("rendered"), "hello 4647")

	// Nomad compares its services with the agent's every 30 s, and registers again any that differ.
	registered, syncs := requests.count("service/register")+requests.count("check/register"), requests.count("services")
	harness.Eventually(t, "Nomad's next sync", func() error {
		if requests.count("services") == syncs {
			return fmt.Errorf("it has made %d", syncs)
		}
		return nil
	})
	// The removal is part of a later sync, so that one has ended by then.
	_, _, err := fetch("DELETE", nomad+"job/web", "")
	must(t, err)
	waitFor(agent, "/v1/catalog/service/web?pretty", "[]\n")
	if again := requests.count("service/register") + requests.count("check/register") - registered; again != 0 {
		t.Errorf("Nomad made %d more registrations, with nothing changed", again)
	}
	waitForURL(t, nomad+"job/web/allocations", `"ClientStatus":"complete"`)
	for line := range strings.Lines(client.output()) {
		if strings.Contains(line, "[WARN]") && strings.Contains(line, "consul") && (strings.Contains(line, "fingerprint") || strings.Contains(line, "TLSSkipVerify")) {
			t.Error(line)
		}
	}
}
