//go:build outside && linux

package compat

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// consulCLI runs Consul's own commands against a Muster agent.
type consulCLI struct {
	*harness.Node
	binary string
}

func newCLI(n *harness.Node) consulCLI { return consulCLI{n, program(n.T, "consul")} }

// try runs the words of line, and then more.
func (c consulCLI) try(line string, more ...string) harness.Result {
	env := harness.Environ(c.Dir, "CONSUL_HTTP_ADDR="+c.Addr(8500), "CONSUL_HTTP_TOKEN="+c.Token)
	return harness.Exec(c.T, env, append(strings.Fields(c.binary+" "+line), more...)...)
}

// exits runs a command, checks its exit code, and returns the last group of the pattern that its output must match.
func (c consulCLI) exits(code int, line, pattern string, more ...string) string {
	c.T.Helper()
	r := c.try(line, more...)
	m := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(r.Output())
	if r.Code != code || m == nil {
		c.T.Errorf("consul %s exited with %d, want %d and %q:\n%s", line, r.Code, code, pattern, r.Output())
		return ""
	}
	return m[len(m)-1]
}

func (c consulCLI) ok(line, pattern string, more ...string) string {
	c.T.Helper()
	return c.exits(0, line, pattern, more...)
}

func TestConsulCLIOnData(t *testing.T) {
	t.Parallel()
	_, agent := cluster(t, `node_meta { rack = "a" }`)
	c := newCLI(agent)
	c.ok("kv put -flags=7 app/a one", "Success")
	c.ok("kv put app/b/c two", "Success")
	c.exits(1, "kv put -cas -modify-index=1 app/a again", "CAS failed")
	c.ok("kv get -detailed app/a", `Flags +7.*Value +one`)
	c.ok("kv get -keys app/", "^app/a\napp/b/\n$")
	exported := c.ok("kv export app", ".*")
	c.exits(1, "kv delete -cas -modify-index=1 app/a", "CAS failed")
	c.ok("kv delete -recurse app", "Success")
	c.exits(1, "kv get app/a", "No key exists")
	agent.CLI("kv", "import", exported)
	if ours := agent.CLI("kv", "export", "app"); ours != exported {
		t.Errorf("Consul exports %s\nand Muster %s", exported, ours)
	}
	c.ok("kv import", "Imported: app/b/c", exported)
	c.ok("kv get -recurse app", "^app/a:one\napp/b/c:two\n$")

	c.ok("services register -name=web -port=80 -tag=v1", "Registered")
	waitFor(agent, "/v1/catalog/service/web", `"rack"`)
	c.ok("catalog datacenters", "^dc1\n$")
	c.ok("catalog nodes -near=_agent -node-meta=rack=a -filter=Node!=s1", `DC\nc1 [^\n]*dc1\n$`)
	c.ok("catalog nodes -service=web -detailed", "c1 .*rack=a")
	c.ok("catalog services -tags", "consul.*web +v1")
	c.ok("catalog services -node=c1", "^web\n$")

	c.ok("event -name=deploy -node=c1 -service=web -tag=v1 payload", "Event ID")
	waitFor(agent, "/v1/event/list", "deploy")
	for options, want := range map[string]string{
		"key -key=app/a": "b25l", "keyprefix -prefix=app/": "dHdv", "services": `"v1"`, "nodes": `"s1"`, "event -name=deploy": "cGF5bG9hZA==",
		"service -service=web -tag=v1 -passingonly=true": `"Port": 80`, "checks -state=passing": "serfHealth", "checks -service=web": `\[\]`,
	} {
		c.ok("watch -type="+options, want)
	}
	watcher := startDaemon(t, nil, c.binary, "watch", "-http-addr="+agent.Addr(8500), "-type=key", "-key=app/a", "cat")
	watcher.await(t, "b25l", nil)
	agent.Put("app/a", "new")
	watcher.await(t, "bmV3", nil)

	c.ok("maint -enable -reason=disk", "enabled")
	c.ok("maint -enable -service=web -reason=deploy", "enabled")
	c.ok("maint", "Reason: disk")
	c.ok("maint -disable", "disabled")
	c.ok("maint", "^Service:.*web.*Reason: deploy")
	c.ok("services deregister -id=web", "Deregistered")

	// Each kind of lock is shared with Muster's own command.
	ours := harness.Binary(t)
	c.ok("lock job", "timeout during lock acquisition", ours+" lock -timeout=10ms job true; true")
	c.ok("lock -n=2 pool", "second", ours+" lock -n=2 pool echo second")
	c.ok("exec -wait=100ms true", "0 / 0 node")

	file := filepath.Join(t.TempDir(), "backup.snap")
	c.ok("snapshot save", "Saved and verified", file)
	c.ok("snapshot inspect", `Index +\d+`, file)
	agent.Put("app/a", "later")
	c.ok("snapshot restore", "Restored", file)
	c.ok("kv get app/a", "^new\n$")
}

// await waits until the program has printed text, and calls prod, if any, before each look.
func (d *daemon) await(t *testing.T, text string, prod func()) {
	t.Helper()
	harness.Eventually(t, text, func() error {
		if prod != nil {
			prod()
		}
		if !strings.Contains(d.output(), text) {
			return errors.New(d.output())
		}
		return nil
	})
}

func TestConsulCLIOnTheCluster(t *testing.T) {
	t.Parallel()
	const oldKey, newKey = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s=", "4kdwmJ5zfDJYxzLvwSGmbRq0u+dHf0mMyYfDaqrP1Fw="
	const config = `encrypt = "` + oldKey + `"`
	h := harness.New(t)
	servers, agent := h.Form(1, config)
	c, server, late := newCLI(agent), newCLI(servers[0]), h.Node("late", config).Start()
	c.ok("info", "agent:.*consul:.*known_servers = 1.*serf_lan:")
	server.ok("info", "raft:.*state = Leader")
	c.exits(1, "join "+h.NextIP().String(), "refused")
	c.ok("join "+late.IP.String(), "Successfully joined")
	c.ok("members", `s1 .* alive +server .*c1 .* alive +client .* dc1.*late `)
	c.ok("members -detailed", "role=consul")
	server.ok("members -wan", `s1\.dc1`)
	server.ok("join -wan "+server.IP.String(), "Successfully joined")
	c.ok("reload", "reload triggered")

	c.ok("operator raft list-peers", `s1 .* leader +true`)
	c.exits(1, "operator raft remove-peer -address=127.0.0.9:8300", "127.0.0.9:8300")
	c.ok("operator autopilot set-config -max-trailing-logs=99", "updated")
	c.ok("operator autopilot get-config", "MaxTrailingLogs = 99")

	late.WaitReady()
	c.ok("keyring -install="+newKey, "Installing")
	c.ok("keyring -use="+newKey, "Changing")
	c.ok("keyring -remove="+oldKey, "Removing")
	c.ok("keyring -list", regexp.QuoteMeta(newKey+" [3/3]"))

	waitFor(agent, "/v1/coordinate/nodes", `"c1"`, `"s1"`)
	c.ok("rtt s1", `Estimated s1 <-> c1 rtt: [\d.]+ ms`)
	server.ok("rtt -wan s1.dc1", "using WAN coordinates")
	harness.Contains(t, server.CLI("rtt", "-wan", "s1.dc1"), "using WAN coordinates")

	monitor := startDaemon(t, nil, c.binary, "monitor", "-http-addr="+agent.Addr(8500), "-log-level=debug")
	monitor.await(t, "request failed", func() { agent.HTTP("GET", "/v1/kv/", "") })

	newCLI(late).ok("leave", "Graceful leave complete")
	if code := late.Wait(); code != 0 {
		t.Errorf("the agent exited with %d", code)
	}
	waitFor(agent, "/v1/agent/members", `"Status":3`)
	c.ok("members -status=left", "late")
	c.ok("force-leave -prune late", "^$")
	harness.Eventually(t, "the pruning", func() error {
		if _, listed := agent.Members()["late"]; listed {
			return errors.New("it is still a member")
		}
		return nil
	})
}

func TestConsulCLIOnACLs(t *testing.T) {
	t.Parallel()
	_, agent := harness.New(t).Form(1, `acl { enabled = true, default_policy = "deny" }`)
	c := newCLI(agent)
	c.exits(1, "kv put a b", "403.*Permission denied")
	c.exits(2, "members", "^$")
	root := c.ok("acl bootstrap", `SecretID: +(\S+)`)
	c.exits(1, "acl bootstrap", `403.*ACL bootstrap no longer allowed \(reset index: \d+\)`)
	agent.Token = root

	policy := c.ok("acl policy create -name=app -rules", `ID: +(\S+)`, `key_prefix "app/" { policy = "read" }`)
	c.ok("acl policy update -id="+policy+" -name=app -rules", `"write"`, `key_prefix "app/" { policy = "write" }`)
	c.ok("acl policy read -name=app", policy)
	c.ok("acl policy list", "app:")
	role := c.ok("acl role create -name=apps -policy-name=app -service-identity=web", `ID: +(\S+)`)
	c.ok("acl role read -name=apps", policy+" - app")
	c.ok("acl role list", "apps:")
	token := c.ok("acl token create -role-name=apps -expires-ttl=1h", `AccessorID: +(\S+).*Expiration Time`)
	secret := c.ok("acl token read -id="+token[:min(8, len(token))], `SecretID: +(\S+)`)
	c.ok("acl token update -id="+token+" -merge-roles -description=changed", "changed")
	c.ok("acl token clone -id="+token+" -description=twin", "twin")
	c.ok("acl token list", "twin")
	c.ok("acl set-agent-token agent "+root, "set successfully")

	agent.Token = secret
	c.ok("acl token read -self", token)
	c.ok("kv put app/a b", "Success")
	c.exits(1, "kv put other b", "403.*Permission denied")
	agent.Token = root
	c.ok("acl token delete -id="+token, "deleted")
	c.ok("acl role delete -id="+role, "deleted")
	c.ok("acl policy delete -name=app", "deleted")
}
