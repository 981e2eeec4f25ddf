//go:build outside && linux

package compat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/muster/integration/harness"
)

// cluster forms a server and a client agent, and returns the client once it can have sessions.
func cluster(t *testing.T, hcl ...string) (*harness.Cluster, *harness.Node) {
	c := harness.New(t)
	_, client := c.Form(1, hcl...)
	waitFor(client, "/v1/health/node/c1", "serfHealth")
	return c, client
}

// daemon is an outside program that runs until the test ends.
type daemon struct {
	*exec.Cmd
	log string
}

func startDaemon(t *testing.T, as *syscall.Credential, argv ...string) *daemon {
	d := &daemon{Cmd: exec.Command(argv[0], argv[1:]...), log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(d.log)
	must(t, err)
	defer log.Close()
	d.Env, d.Stdout, d.Stderr, d.SysProcAttr = harness.Environ(t.TempDir()), log, log, harness.DieWithParent()
	d.SysProcAttr.Credential = as
	must(t, d.Start())
	t.Cleanup(func() {
		if d.stop(syscall.SIGKILL); t.Failed() {
			text := d.output()
			t.Logf("the log of %s ends:\n%s", argv, text[max(0, len(text)-3000):])
		}
	})
	return d
}

func (d *daemon) stop(signal syscall.Signal) {
	_ = d.Process.Signal(signal)
	_ = d.Wait()
}

func (d *daemon) output() string {
	text, _ := os.ReadFile(d.log)
	return string(text)
}

func writeFile(t *testing.T, name, format string, args ...any) string {
	return harness.WriteFile(t, filepath.Join(t.TempDir(), name), fmt.Sprintf(format, args...))
}

// backend starts a web server, registers it as the service web with an HTTP check, and returns its address.
func backend(agent *harness.Node, tags ...string) netip.AddrPort {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "greetings 1\n") }))
	agent.T.Cleanup(s.Close)
	addr := netip.MustParseAddrPort(s.Listener.Addr().String())
	if r := agent.HTTP("PUT", "/v1/agent/service/register", encode(object{
		"Name": "web", "Address": addr.Addr(), "Port": addr.Port(), "Tags": tags, "Meta": object{"v": "2"}, "Check": object{"HTTP": s.URL, "Interval": "1s"},
	})); r.Status != http.StatusOK {
		agent.T.Fatal(r.Body)
	}
	return addr
}

func TestPrometheusFindsATarget(t *testing.T) {
	t.Parallel()
	c, agent := cluster(t)
	config := writeFile(t, "p.yml", `{global: {scrape_interval: 1s}, scrape_configs: [{job_name: sd,
  consul_sd_configs: [{server: %q, tags: [metrics], refresh_interval: 1s}]}]}`, agent.Addr(8500))
	addr := c.NextIP().String() + ":9090"
	startDaemon(t, nil, program(t, "prometheus"), "--config.file="+config, "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+addr)
	targets := "http://" + addr + "/api/v1/targets"
	target := backend(agent, "metrics")
	waitForURL(t, targets, target.String(), `"health":"up"`, `"__meta_consul_dc":"dc1"`, `"__meta_consul_node":"c1"`, `"__meta_consul_service_metadata_v":"2"`)
	agent.HTTP("PUT", "/v1/agent/service/deregister/web", "")
	waitForURL(t, targets, `"activeTargets":[]`)
}

func TestTraefikRoutesARequest(t *testing.T) {
	t.Parallel()
	c, agent := cluster(t)
	target := backend(agent, "traefik.enable=true", "traefik.http.routers.web.rule=Host(`tags.test`)")
	agent.Put("traefik/http/routers/kv/rule", "Host(`kv.test`)")
	agent.Put("traefik/http/routers/kv/service", "kv")
	agent.Put("traefik/http/services/kv/loadbalancer/servers/0/url", "http://"+target.String())
	addr := c.NextIP().String() + ":8000"
	startDaemon(t, nil, program(t, "traefik"), "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=INFO",
		"--entrypoints.web.address="+addr, "--providers.providersthrottleduration=100ms", "--providers.consul.endpoints="+agent.Addr(8500),
		"--providers.consulcatalog.endpoint.address="+agent.Addr(8500), "--providers.consulcatalog.exposedbydefault=false", "--providers.consulcatalog.watch=true")
	expect := func(host, want string) {
		harness.Eventually(t, host+" to give "+want, func() error {
			if _, body, err := fetch("GET", "http://"+addr, "", "Host", host); !strings.Contains(body, want) {
				return errors.Join(errors.New(body), err)
			}
			return nil
		})
	}
	expect("tags.test", "greetings")
	expect("kv.test", "greetings")
	agent.Put("traefik/http/routers/kv/rule", "Host(`moved.test`)")
	expect("moved.test", "greetings")
	agent.CLI("maint", "-enable", "-service=web")
	expect("tags.test", "404 page not found")
}

func TestVaultStoresASecretAndFailsOver(t *testing.T) {
	t.Parallel()
	c, agent := cluster(t)
	start := func() (*daemon, string) {
		addr := c.NextIP().String() + ":8200"
		d := startDaemon(t, nil, program(t, "vault"), "server", "-config", writeFile(t, "v.hcl", `disable_mlock = true
			api_addr = "http://%s"
			listener "tcp" { address = %[1]q, tls_disable = true }
			storage "consul" { address = %q, session_ttl = "10s" }`, addr, agent.Addr(8500)))
		return d, "http://" + addr + "/v1/"
	}
	var keys struct {
		Keys      []string
		RootToken string `json:"root_token"`
	}
	call := func(method, url, body string) (reply string) {
		harness.Eventually(t, url, func() (err error) {
			var status int
			if status, reply, err = fetch(method, url, body, "X-Vault-Token", keys.RootToken); err == nil && status/100 != 2 {
				return fmt.Errorf("%d %s", status, reply)
			}
			return err
		})
		return reply
	}
	active, first := start()
	_, second := start()
	must(t, json.Unmarshal([]byte(call("PUT", first+"sys/init", `{"secret_shares":1,"secret_threshold":1}`)), &keys))
	unseal := encode(object{"key": keys.Keys[0]})
	call("PUT", first+"sys/unseal", unseal)
	call("POST", first+"sys/mounts/secret", `{"type":"kv"}`)
	call("PUT", first+"secret/app", `{"password":"hunter2"}`)
	call("PUT", second+"sys/unseal", unseal)
	host := func(url string) string { return strings.Split(strings.TrimPrefix(url, "http://"), ":")[0] }
	waitFor(agent, "/v1/health/service/vault?passing&tag=active", host(first))
	waitFor(agent, "/v1/health/service/vault?passing&tag=standby", host(second))

	// The lock comes free only when the session's TTL and its lock delay have run out.
	active.stop(syscall.SIGKILL)
	waitForURL(t, second+"sys/leader", `"is_self":true`)
	harness.Contains(t, call("GET", second+"secret/app", ""), "hunter2")
	harness.Eventually(t, "DNS to follow", func() error {
		if answer := (&side{Node: agent}).ask("active.vault.service.consul.", 1).String(); !strings.Contains(answer, host(second)) || strings.Contains(answer, host(first)) {
			return errors.New(answer)
		}
		return nil
	})
}

func TestTerraformLocksAndStoresALargeState(t *testing.T) {
	t.Parallel()
	_, agent := cluster(t)
	gate := filepath.Join(t.TempDir(), "gate")
	// The provisioner keeps the first apply, and so its lock, until the gate exists or the test's files are gone.
	dir := filepath.Dir(writeFile(t, "main.tf", `terraform {
		  backend "consul" {
		    address = %q
		    path    = "tf/demo"
		  }
		}
		resource "terraform_data" "large" {
		  input = [for i in range(400) : format("%%01000d", i)]
		  provisioner "local-exec" {
		    command = "touch %s.reached; while [ -e %[2]s.reached ] && [ ! -e %[2]s ]; do sleep 0.1; done"
		  }
		}
		output "last" { value = tonumber(terraform_data.large.output[399]) }`, agent.Addr(8500), gate))
	argv := func(args ...string) []string {
		return append([]string{program(t, "terraform"), "-chdir=" + dir}, args...)
	}
	run := func(code int, want string, args ...string) {
		t.Helper()
		if r := harness.Exec(t, harness.Environ(dir), argv(args...)...); r.Code != code || !strings.Contains(r.Output(), want) {
			t.Fatalf("terraform %s exited with %d: %.3000s", args, r.Code, r.Output())
		}
	}
	run(0, "successfully initialized", "init")
	apply := startDaemon(t, nil, argv("apply", "-auto-approve")...)
	harness.Eventually(t, "the apply", func() error { _, err := os.Stat(gate + ".reached"); return err })
	run(1, "OperationTypeApply", "plan")
	harness.WriteFile(t, gate, "")
	must(t, apply.Wait())

	chunks, _, err := agent.API().KV().List("tf/demo/tfstate.", nil)
	if must(t, err); len(chunks) < 2 || len(chunks[0].Value) != 512<<10 {
		t.Errorf("the state is in %d chunks", len(chunks))
	}
	run(0, "399", "output", "last")
	run(0, "No changes", "plan", "-lock-timeout=60s")
}
