//go:build outside && linux

package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// move is a migration under test.
type move struct {
	*testing.T
	seeded
	cluster        *harness.Cluster
	consul, muster *harness.Node
	// services has the address of each service that is up.
	services map[string]string
	answered atomic.Int64
	log      string
}

func (m *move) environ() []string {
	return harness.Environ(m.cluster.Dir, "CONSUL_HTTP_ADDR="+m.muster.Addr(8500), "CONSUL_HTTP_TOKEN="+musterRoot,
		"MIGRATE_CONSUL_ADDR="+m.consul.Addr(8500), "MIGRATE_CONSUL_TOKEN="+consulRoot)
}

// run runs `agent migrate` to its end.
func (m *move) run(code int, line string, output ...string) {
	m.Helper()
	r := harness.Exec(m, m.environ(), append([]string{harness.Binary(m), "migrate"}, strings.Fields(line)...)...)
	if harness.Contains(m, r.Output(), output...); r.Code != code {
		m.Fatalf("migrate %s exited with %d:\n%s", line, r.Code, r.Output())
	}
}

// launch starts `agent migrate`, and leaves it running.
func (m *move) launch(args ...string) *exec.Cmd {
	log, err := os.OpenFile(m.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(m, err)
	defer log.Close()
	cmd := exec.CommandContext(m.Context(), harness.Binary(m), append([]string{"migrate"}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = m.environ(), log, log, harness.DieWithParent()
	must(m, cmd.Start())
	return cmd
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

func (m *move) printed() string {
	text, _ := os.ReadFile(m.log)
	return string(text)
}

func (m *move) awaitPrinted(text string) {
	m.Helper()
	harness.Eventually(m, text, func() error { return harness.Expect(strings.Contains(m.printed(), text), "not yet printed") })
}

// machine starts a Consul client with one service, which exists only in its data directory, as does its token.
func (m *move) machine(name, service string) *harness.Node {
	n := m.cluster.Client(name, []*harness.Node{m.consul})
	runConsul(n)
	port, err := net.Listen("tcp", n.Addr(9000))
	must(m, err)
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	go func() { _ = server.Serve(port) }()
	m.Cleanup(func() { _ = server.Close() })
	await(n, "/v1/acl/token/self", consulRoot)
	harness.Eventually(m, "ACLs on "+name, func() error {
		_, err := n.API().Agent().UpdateAgentACLToken(m.agent, nil)
		return err
	})
	put(as(n, m.agent), "/v1/agent/service/register", fmt.Sprintf(`{"Name":%q,"Port":9000,"Tags":["v1"],"Meta":{"a":"b"},
		"Checks":[{"CheckID":"http","Name":"http","HTTP":"http://%s/","Interval":"1s","Timeout":"1m"},{"CheckID":"ttl","Name":"ttl","TTL":"1h"}]}`, service, n.Addr(9000)))
	put(as(n, m.agent), "/v1/agent/service/register", `{"Name":"drained"}`)
	put(as(n, m.agent), "/v1/agent/service/maintenance/drained?enable=true&reason=upgrade", "")
	put(n, "/v1/agent/check/pass/ttl", "")
	m.services[service] = n.IP.String()
	return n
}

// consulsFiles returns all that is in a data directory, outside Muster's folder.
func consulsFiles(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || strings.HasPrefix(path, filepath.Join(dir, "muster")+"/") {
			return err
		}
		data, err := os.ReadFile(path)
		info, _ := e.Info()
		files[path] = fmt.Sprint(info.Mode(), info.ModTime(), string(data))
		return err
	}))
	return files
}

// replace stops Consul on a machine, waits until Consul's servers have noticed, and starts Muster on its directory.
func (m *move) replace(n *harness.Node, stop func(), noticed func() error) (files map[string]string) {
	m.Helper()
	m.run(0, "hold "+n.Name, "stay in both catalogs")
	id, err := os.ReadFile(filepath.Join(n.DataDir, "node-id"))
	must(m, err)
	stop()
	harness.Eventually(m, "Consul to miss "+n.Name, noticed)
	awaitMore(m.T, "answers while "+n.Name+" has no agent", &m.answered)
	files = consulsFiles(m.T, n.DataDir)
	n.Program, n.RetryJoin, n.HCL = nil, harness.Addrs(m.muster), []string{musterKey, withACLs}
	harness.StartReady(n)
	harness.Eventually(m, "the agent to take its mirror over", func() error { return lacks(m.muster, "/v1/health/node/"+n.Name, "mirrored") })
	must(m, has(m.muster, "/v1/catalog/node/"+n.Name, string(id)))
	must(m, has(n, "/v1/agent/checks", "upgrade"))
	must(m, lacks(m.muster, "/v1/health/service/drained?passing", n.Name))
	harness.Eventually(m, "the hold to end", func() error { return lacks(m.consul, "/v1/catalog/node/"+n.Name+"-muster", "held") })
	if log := n.Log(); strings.Contains(log, "damaged") {
		m.Errorf("Consul's files were called damaged:\n%s", log)
	}
	return files
}

// flap fails a service on its own agent, and expects that to be seen on the other side.
func (m *move) flap(n, otherSide *harness.Node) {
	m.Helper()
	put(as(n, m.agent), "/v1/agent/service/register", `{"Name":"flaky","Check":{"CheckID":"flaky","TTL":"1h"}}`)
	for _, step := range [][2]string{{"pass", "passing"}, {"fail", "critical"}, {"warn", "warning"}} {
		put(n, "/v1/agent/check/"+step[0]+"/flaky", "")
		await(otherSide, "/v1/health/checks/flaky", step[1])
	}
	put(n, "/v1/agent/service/deregister/flaky", "")
	harness.Eventually(m, "the mirror to go", func() error { return lacks(otherSide, "/v1/catalog/services", "flaky") })
}

func TestALiveConsulClusterMovesWithNothingLostAndNoLockShared(t *testing.T) {
	t.Parallel()
	m := &move{T: t, services: map[string]string{"db": "192.0.2.7"}, log: filepath.Join(t.TempDir(), "log")}
	m.cluster, m.consul, m.muster = servers(t)
	consul, muster := m.consul, m.muster
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("agent migrate printed:\n%s", m.printed())
		}
	})
	m.seeded = seed(t, consul)
	c1, c2 := m.machine("c1", "web"), m.machine("c2", "api")

	// Nothing begins that would lose a key, or follow the wrong cluster.
	m.run(0, "-dry-run", "5  keys", "1  external services", `mesh: "db-proxy"`, "1  config entries")
	m.run(1, "-consul-addr "+muster.Addr(8500)+" -consul-token-file "+harness.WriteFile(t, m.log+".token", musterRoot), "is Muster")
	clash, _, err := muster.API().ACL().PolicyCreate(&api.ACLPolicy{Name: "App"}, nil)
	must(t, err)
	m.run(1, "", `policy "App": Muster has one of its own`)
	muster.HTTP(http.MethodDelete, "/v1/acl/policy/"+clash.ID, "")
	muster.Put("mine/key", "kept")
	m.run(1, "", `already has the key "mine/key"`)

	follower := m.launch("-keep", "mine/")
	m.awaitPrinted("keys: 5 follow Consul")
	m.awaitPrinted("ACLs and queries: ")
	stopAskingConsul := ask(t, consul, m.services, &m.answered)
	stopAsking := ask(t, muster, m.services, &m.answered)
	stopAskingC1, stopAskingC2 := ask(t, c1, m.services, &m.answered), ask(t, c2, m.services, &m.answered)
	m.compare(t, consul, muster)

	keys, lock := &writer{consul: as(consul, consulRoot), muster: as(muster, musterRoot)}, &contest{t: t}
	stopWriting := repeat(t, keys.write)
	var consulContender sync.Mutex
	wonInConsul, wonInMuster := lock.enter(consul, &consulContender), lock.enter(muster, new(sync.Mutex))
	awaitMore(t, "writes to Consul", &keys.inConsul)
	harness.Contains(t, muster.HTTP(http.MethodPut, "/v1/kv/app/plain", "x").Body, `Consul still owns the key "app/plain"`)

	// What changes while the command is dead is copied when it runs again.
	kill(follower)
	_, err = consul.API().ACL().TokenDelete(m.app.AccessorID, nil)
	must(t, err)
	consul.HTTP(http.MethodDelete, "/v1/kv/app/empty", "")
	follower = m.launch()
	await(as(muster, m.app.SecretID), "/v1/acl/token/self", "ACL not found")
	harness.Eventually(t, "a deletion", func() error { return lacks(muster, "/v1/kv/app/?keys", "app/empty") })

	// A rule that Muster cannot read allows nothing.
	expiring, rules := as(muster, m.secrets["expiring"]), m.policy.Rules
	for _, step := range [][2]string{{rules + "\nkey_prefx \"x\" { policy = \"deny\" }", "Permission denied"}, {rules, `"Key"`}} {
		m.policy.Rules = step[0]
		_, _, err = consul.API().ACL().PolicyUpdate(m.policy, nil)
		must(t, err)
		await(expiring, "/v1/kv/app/plain", step[1])
	}
	m.awaitPrinted(`mended in Consul: policy "app"`)

	// One agent leaves, and the other is killed.
	m.flap(c1, muster)
	stopAskingC1()
	files := m.replace(c1, c1.Stop, func() error { return lacks(consul, "/v1/catalog/nodes", `"c1"`) })
	stopAskingC1 = ask(t, c1, m.services, &m.answered)
	m.flap(c1, consul)
	m.run(1, "finish", `"c2" still have services`)
	stopAskingC2()
	m.replace(c2, c2.Kill, func() error { return has(consul, "/v1/health/node/c2", "not live") })
	stopAskingC2 = ask(t, c2, m.services, &m.answered)

	// A held lock stops a cut-over, and one that is killed can be run again.
	consulContender.Lock()
	session, _, err := consul.API().Session().CreateNoChecks(&api.SessionEntry{}, nil)
	must(t, err)
	put(consul, "/v1/kv/locks/held?acquire="+session, "")
	m.run(1, "cutover locks/", `locks are held in Consul on "locks/held"`, "Consul still owns")
	put(consul, "/v1/kv/locks/held?release="+session, "")
	// Some programs delete the key of a lock as they release it.
	put(consul, "/v1/kv/locks/fleeting?acquire="+session, "")
	await(muster, "/v1/kv/locks/fleeting", "Session")
	consul.HTTP(http.MethodDelete, "/v1/kv/locks/fleeting", "")
	killed := m.launch("cutover", "-quiet=1h", "locks/")
	m.awaitPrinted("Comparing 2 keys")
	kill(killed)
	m.run(0, "status", "a cut-over has not ended")
	consulContender.Unlock()

	// So does a writer, and its refusal gives back the locks that the killed one took.
	m.run(1, "cutover data/", "something still writes")
	awaitMore(t, "the lock in Consul", wonInConsul)
	must(t, lacks(consul, "/v1/kv/locks/?keys", "fleeting"))
	if wonInMuster.Load() > 0 {
		t.Error("Muster gave out a lock that Consul owned")
	}
	// The contender in Consul goes on, so this succeeds only between two of its turns. On a slow machine there is no such gap.
	tries := 0
	harness.Eventually(t, "a cut-over under contention", func() error {
		if tries++; tries > 8 {
			consulContender.Lock()
			defer consulContender.Unlock()
		}
		r := harness.Exec(t, m.environ(), harness.Binary(t), "migrate", "cutover", "-quiet=0s", "locks/")
		return harness.Expect(r.Code == 0, "%s", r.Output())
	})
	wonBefore := wonInConsul.Load()
	if put(consul, "/v1/kv/locks/fleeting?acquire="+session, "") != "false" || lacks(muster, "/v1/kv/locks/?keys", "fleeting") != nil {
		t.Error("a deleted lock can still be taken in Consul, or has come back in Muster")
	}
	awaitMore(t, "the lock in Muster", wonInMuster)
	keys.paused.Lock()
	m.run(0, "cutover -quiet=0s data/", `Muster owns the keys under "data/"`)
	keys.paused.Unlock()
	awaitMore(t, "writes to Muster", &keys.inMuster)

	m.run(0, "status", `"mine/", "locks/", "data/"`)
	put(consul, "/v1/kv/data/late", "x")
	consul.HTTP(http.MethodDelete, "/v1/kv/data/00000", "")
	m.run(2, "status", `written: "data/late"; 1 deleted`)
	m.awaitPrinted(`written: "data/late"`)
	m.run(1, "finish -force", "cutover -all")
	m.run(2, "cutover -quiet=0s -all", "Muster owns every key")
	m.run(1, "finish", "data/late")
	t.Logf("%d questions were answered, and %d keys written", m.answered.Load(), keys.inConsul.Load()+keys.inMuster.Load())
	stopAskingConsul()
	m.run(0, "finish -force")
	must(t, follower.Wait())
	m.run(0, "finish", "Removed 0")
	for _, n := range []*harness.Node{consul, muster} {
		must(t, lacks(n, "/v1/catalog/nodes", "muster-mirror"))
	}
	awaitMore(t, "answers after the end", &m.answered)
	stopAsking()
	stopAskingC1()
	stopAskingC2()

	stopWriting()
	stored, _, err := muster.API().KV().Keys("data/", "", nil)
	must(t, err)
	if diff := cmp.Diff(keys.acknowledged, stored); diff != "" || muster.Value("mine/key") != "kept" {
		t.Errorf("keys were lost (-acknowledged +stored):\n%s", diff)
	}
	if wonInConsul.Load() != wonBefore {
		t.Error("Consul gave out a lock that Muster owned")
	}
	for _, secret := range []string{consulRoot, musterRoot, m.agent, "hunter2"} {
		if strings.Contains(m.printed(), secret) {
			t.Errorf("the secret %s was printed", secret)
		}
	}

	// Going back works, with the gossip key, the token and the service that Consul had.
	c1.Stop()
	if diff := cmp.Diff(files, consulsFiles(t, c1.DataDir)); diff != "" {
		t.Errorf("Consul's files were changed:\n%s", diff)
	}
	c1.RetryJoin = harness.Addrs(consul)
	runConsul(c1)
	await(consul, "/v1/health/service/web?passing", `"c1"`)
}

func TestALockDelayStopsACutOverAndAnAbortLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	m := &move{T: t, log: filepath.Join(t.TempDir(), "log")}
	m.cluster, m.consul, m.muster = servers(t)
	consul, muster := m.consul, m.muster
	session, _, err := consul.API().Session().CreateNoChecks(&api.SessionEntry{Behavior: "delete", LockDelay: time.Minute}, nil)
	must(t, err)
	put(consul, "/v1/kv/db/leader?acquire="+session, "")
	put(consul, "/v1/kv/db/config", "")
	weak, _, err := consul.API().ACL().TokenCreate(&api.ACLToken{}, nil)
	must(t, err)
	m.run(1, "-consul-token-file "+harness.WriteFile(t, m.log+".token", "\ufeff"+weak.SecretID+"\r\n"), "management token")

	follower := m.launch()
	await(muster, "/v1/kv/db/leader", "Session")
	await(consul, "/v1/catalog/nodes", "new-muster")
	// Its holder may not know yet, and the key is gone.
	put(consul, "/v1/session/destroy/"+session, "")
	harness.Eventually(t, "the deletion", func() error { return lacks(muster, "/v1/kv/db/?keys", "leader") })
	m.run(1, "cutover db/", "lock delay", "Consul still owns")
	m.run(1, "finish -consul-is-gone", "still answers")

	m.run(0, "abort")
	must(t, follower.Wait())
	must(t, errors.Join(
		lacks(consul, "/v1/catalog/nodes", "muster"), lacks(consul, "/v1/session/list", "muster"), has(consul, "/v1/kv/db/?keys", "config"),
		lacks(muster, "/v1/catalog/nodes", "old"), lacks(muster, "/v1/kv/?keys", "db"),
	))
	put(muster, "/v1/kv/db/config", "")
}
