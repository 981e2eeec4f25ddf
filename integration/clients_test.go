package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/consul/api/watch"
	"github.com/hashicorp/go-hclog"

	"example.com/muster/integration/harness"
)

func clientsMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// clientsCluster forms a cluster whose client agent is in the catalog, and so can have sessions.
func clientsCluster(t *testing.T, servers int, hcl ...string) ([]*harness.Node, *harness.Node) {
	all, client := harness.New(t).Form(servers, hcl...)
	harness.Eventually(t, "the client in the catalog", func() error {
		if body := client.HTTP("GET", "/v1/health/node/c1", "").Body; !strings.Contains(body, "serfHealth") {
			return errors.New(body)
		}
		return nil
	})
	return all, client
}

// clientsReceive waits for a value, or for the channel to close.
func clientsReceive[T any](t *testing.T, what string, ch <-chan T) (v T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	select {
	case v = <-ch:
	case <-ctx.Done():
		t.Fatalf("still waiting for %s", what)
	}
	return v
}

func TestConsulsLocksOutliveTheLeader(t *testing.T) {
	t.Parallel()
	servers, client := clientsCluster(t, 3)
	consul := client.API()
	// No monitor retries: a holder must not even notice the election.
	lock := func() *api.Lock {
		l, err := consul.LockOpts(&api.LockOptions{Key: "lock", SessionTTL: "5m"})
		clientsMust(t, err)
		return l
	}
	semaphore := func() *api.Semaphore {
		s, err := consul.SemaphoreOpts(&api.SemaphoreOptions{Prefix: "slots", Limit: 2, SessionTTL: "5m"})
		clientsMust(t, err)
		return s
	}
	holder, slot1, slot2 := lock(), semaphore(), semaphore()
	var lost []<-chan struct{}
	for _, take := range []func(<-chan struct{}) (<-chan struct{}, error){holder.Lock, slot1.Acquire, slot2.Acquire} {
		ch, err := take(nil)
		clientsMust(t, err)
		lost = append(lost, ch)
	}
	nextLock, nextSlot := make(chan error, 1), make(chan error, 1)
	waiter, slot3 := lock(), semaphore()
	go func() { _, err := waiter.Lock(t.Context().Done()); nextLock <- err }()
	go func() { _, err := slot3.Acquire(t.Context().Done()); nextSlot <- err }()

	// A session that is bound to a check.
	clientsMust(t, consul.Agent().CheckRegister(&api.AgentCheckRegistration{Name: "app", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h", Status: "passing"}}))
	var bound string
	harness.Eventually(t, "a session bound to the check", func() (err error) {
		bound, _, err = consul.Session().Create(&api.SessionEntry{Checks: []string{"app"}, Behavior: "delete"}, nil)
		return err
	})
	if ok, _, err := consul.KV().Acquire(&api.KVPair{Key: "bound", Session: bound, Value: []byte("held")}, nil); !ok {
		t.Fatal("a free key was refused:", err)
	}
	// A write that is in flight when its leader dies may fail, so let the waiters finish theirs.
	harness.Eventually(t, "both waiters", func() error {
		sessions, _, err := consul.Session().List(nil)
		keys, _, _ := consul.KV().Keys("slots/", "", nil)
		if len(sessions) != 6 || len(keys) != 4 {
			return fmt.Errorf("%d sessions and the keys %q: %w", len(sessions), keys, err)
		}
		return nil
	})

	leader, _ := harness.Leader(servers...)
	leader.Kill()
	client.Put("election", "over")
	for i, ch := range lost {
		select {
		case <-ch:
			t.Errorf("holder %d lost its place in the election", i)
		case err := <-nextLock:
			t.Fatal("the wait for a held lock ended:", err)
		case err := <-nextSlot:
			t.Fatal("the wait for a full semaphore ended:", err)
		default:
		}
	}
	clientsMust(t, holder.Unlock())
	clientsMust(t, clientsReceive(t, "the lock", nextLock))
	clientsMust(t, slot1.Release())
	clientsMust(t, clientsReceive(t, "a slot", nextSlot))
	clientsMust(t, errors.Join(waiter.Unlock(), slot2.Release(), slot3.Release()))

	if client.Value("bound") != "held" {
		t.Error("the session ended with the leader")
	}
	clientsMust(t, consul.Agent().UpdateTTL("app", "", "critical"))
	harness.Eventually(t, "the session's end with its check", func() error {
		if client.Value("bound") != "" {
			return errors.New("its key is still there")
		}
		return nil
	})
}

func TestConsulsWatchesSeeChanges(t *testing.T) {
	t.Parallel()
	_, client := clientsCluster(t, 1)
	consul := client.API()
	type params = map[string]any
	// Each watch counts the entries that the changes below add, and then take away.
	watches := []struct {
		params              params
		before, added, gone int
	}{
		{params{"type": "key", "key": "app/a"}, 0, 1, 0},
		{params{"type": "keyprefix", "prefix": "app/"}, 0, 1, 0},
		{params{"type": "services"}, 1, 2, 1},
		{params{"type": "nodes"}, 2, 3, 2},
		{params{"type": "service", "service": "web", "tag": "v1", "passingonly": true}, 0, 1, 0},
		{params{"type": "checks", "service": "web"}, 0, 1, 0},
		{params{"type": "checks", "state": "warning", "stale": true}, 0, 1, 0},
		{params{"type": "event", "name": "deploy"}, 0, 1, 1},
	}
	var mu sync.Mutex
	seen := map[int]int{}
	for i, w := range watches {
		plan, err := watch.Parse(w.params)
		clientsMust(t, err)
		plan.Handler = func(_ uint64, result any) {
			mu.Lock()
			defer mu.Unlock()
			seen[i] = clientsCount(result)
		}
		go func() { _ = plan.RunWithClientAndHclog(consul, hclog.NewNullLogger()) }()
		t.Cleanup(plan.Stop)
	}
	await := func(what string, want func(i int) int) {
		harness.Eventually(t, what, func() error {
			mu.Lock()
			defer mu.Unlock()
			for i := range watches {
				if got, ran := seen[i]; !ran || got != want(i) {
					return fmt.Errorf("watch %d has %d entries, not %d", i, got, want(i))
				}
			}
			return nil
		})
	}
	await("the first results", func(i int) int { return watches[i].before })

	client.Put("app/a", "1")
	clientsMust(t, consul.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web", Tags: []string{"v1"}, Check: &api.AgentServiceCheck{TTL: "1h", Status: "passing"}}))
	client.HTTP("PUT", "/v1/catalog/register", `{"Node":"ext","Address":"127.0.0.9","Check":{"Name":"disk","Status":"warning"}}`)
	client.HTTP("PUT", "/v1/event/fire/deploy", "v2")
	await("the additions", func(i int) int { return watches[i].added })

	client.HTTP("DELETE", "/v1/kv/app?recurse", "")
	clientsMust(t, consul.Agent().ServiceDeregister("web"))
	client.HTTP("PUT", "/v1/catalog/deregister", `{"Node":"ext"}`)
	await("the removals", func(i int) int { return watches[i].gone })
}

func clientsCount(result any) int {
	switch r := result.(type) {
	case *api.KVPair:
		return 1
	case api.KVPairs:
		return len(r)
	case map[string][]string:
		return len(r)
	case []*api.Node:
		return len(r)
	case []*api.ServiceEntry:
		return len(r)
	case []*api.HealthCheck:
		return len(r)
	case api.HealthChecks:
		return len(r)
	case []*api.UserEvent:
		return len(r)
	}
	return 0
}

func TestAClosedConnectionFreesItsWaitOnEveryHop(t *testing.T) {
	t.Parallel()
	// Far more than the idle goroutines that a server keeps for later calls.
	const waits = 400
	servers, client := clientsCluster(t, 3, `limits { http_max_conns_per_client = 1000 }`)
	goroutines := func(n *harness.Node) int {
		info, err := n.TryInfo()
		clientsMust(t, err)
		count, err := strconv.Atoi(info["runtime"]["goroutines"])
		clientsMust(t, err)
		return count
	}
	_, followers := harness.Leader(servers...)
	idle := map[*harness.Node]int{}
	for _, n := range append(servers, client) {
		idle[n] = goroutines(n)
	}
	// A follower forwards each to the leader, and so does the client, perhaps through a follower.
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	for _, n := range []*harness.Node{client, followers[0]} {
		kv := n.API().KV()
		_, meta, err := kv.Get("none", nil)
		clientsMust(t, err)
		for i := range waits {
			go func() {
				_, _, _ = kv.Get(fmt.Sprint(n.Name, i), (&api.QueryOptions{WaitIndex: meta.LastIndex}).WithContext(ctx))
			}()
		}
	}
	harness.Eventually(t, "the waits on the leader", func() error {
		leader, _ := harness.Leader(servers...)
		if more := goroutines(leader) - idle[leader]; more < waits*3/2 {
			return fmt.Errorf("it has only %d more goroutines", more)
		}
		return nil
	})
	hangUp()
	for n, before := range idle {
		harness.Eventually(t, n.Name+" to let go", func() error {
			if more := goroutines(n) - before; more > waits/2 {
				return fmt.Errorf("it has %d more goroutines than before", more)
			}
			return nil
		})
	}
}

// The paths are those of Consul's API reference. Nothing is sent that would change the agent.
func TestEveryConsulRouteExistsOrSaysThatItIsAbsent(t *testing.T) {
	t.Parallel()
	n := harness.New(t).Servers(1)[0]
	harness.StartReady(n)
	for path := range strings.FieldsSeq(`agent/self agent/host agent/version agent/members agent/reload agent/maintenance agent/metrics
		agent/monitor agent/join/x agent/leave agent/force-leave/x agent/token/default agent/checks agent/check/register
		agent/check/deregister/x agent/check/pass/x agent/check/warn/x agent/check/fail/x agent/check/update/x agent/services agent/service/x
		agent/health/service/name/x agent/health/service/id/x agent/service/register agent/service/deregister/x agent/service/maintenance/x
		catalog/register catalog/deregister catalog/datacenters catalog/nodes catalog/services catalog/service/x catalog/node/x
		catalog/node-services/x health/node/x health/checks/x health/service/x health/state/x kv/x txn session/create session/destroy/x
		session/info/x session/node/x session/list session/renew/x query query/x event/fire/x event/list coordinate/datacenters
		coordinate/nodes coordinate/node/x coordinate/update status/leader status/peers snapshot operator/keyring operator/raft/peer
		operator/raft/configuration operator/raft/transfer-leader operator/autopilot/configuration operator/autopilot/health`) {
		if r := n.HTTP(http.MethodOptions, "/v1/"+path, ""); r.Status != http.StatusOK {
			t.Errorf("%s: %d %s", path, r.Status, r.Body)
		}
	}
	for path := range strings.FieldsSeq(`agent/connect/ca/roots agent/connect/ca/leaf/x agent/connect/authorize catalog/connect/x
		catalog/gateway-services/x health/connect/x health/ingress/x config config/service-defaults/x connect/intentions connect/intentions/exact
		connect/ca/roots discovery-chain/x peerings peering/x exported-services namespaces namespace/x partitions partition/x operator/area
		operator/segment operator/license internal/ui/gateway-intentions/x`) {
		for _, method := range []string{"GET", "PUT", "POST", "DELETE"} {
			if r := n.HTTP(method, "/v1/"+path, ""); r.Status != http.StatusNotImplemented || !strings.HasPrefix(r.Body, "Muster ") {
				t.Errorf("%s %s: %d %s", method, path, r.Status, r.Body)
			}
		}
	}

	host, err := harness.Get[struct {
		Host         struct{ Hostname string }
		Memory, Disk struct{ Total uint64 }
		Errors       []string
	}](n, "/v1/agent/host")
	if err != nil || host.Host.Hostname == "" || runtime.GOOS == "linux" && (host.Memory.Total == 0 || host.Disk.Total == 0 || host.Errors != nil) {
		t.Errorf("the host is %+v, %v", host, err)
	}
}
