//go:build outside && linux

package compat

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// A difference is deliberate, and shows in the replies to random calls.
type difference struct {
	// page and says name the words in docs/ that state it.
	page, says string
	// hide edits the replies so that this difference, and no other, goes away.
	hide func(c call, consul, muster *reply)
}

func reconcile(c call, consul, muster *reply) {
	for _, d := range differences() {
		d.hide(c, consul, muster)
	}
	sortUnordered(c, consul.body)
	sortUnordered(c, muster.body)
}

// eachObject makes the same edit to every object in both replies.
func eachObject(edit func(o map[string]any)) func(call, *reply, *reply) {
	return func(_ call, consul, muster *reply) {
		objects(consul.body, edit)
		objects(muster.body, edit)
	}
}

func drop(o map[string]any, names ...string) {
	for _, name := range names {
		delete(o, name)
	}
}

func emptyIfNull(o map[string]any, empty any, names ...string) {
	for _, name := range names {
		if v, ok := o[name]; ok && v == nil {
			o[name] = empty
		}
	}
}

func differences() []difference {
	return []difference{
		{"compatibility.md", "Other error texts are Muster's own", hideErrorTexts},
		{"compatibility.md", "Replies have no `Proxy`, `Connect`", func(_ call, consul, _ *reply) {
			objects(consul.body, func(o map[string]any) {
				if _, isQuery := o["Failover"]; !isQuery {
					drop(o, "Proxy", "Connect", "ServiceProxy", "ServiceConnect")
				}
			})
		}},
		{"catalog.md", "The `consul` service's `Meta` holds", eachObject(func(o map[string]any) {
			if o["Service"] == "consul" {
				drop(o, "Meta")
			}
		})},
		{"catalog.md", "The tags in `catalog/services` are sorted", func(c call, consul, _ *reply) {
			if names, ok := consul.body.(map[string]any); ok && strings.HasPrefix(c.path, "/v1/catalog/services") {
				for _, tags := range names {
					sortList(tags)
				}
			}
		}},
		{"catalog.md", "give the index and leader contact only in headers", func(c call, consul, muster *reply) {
			if o, ok := consul.body.(map[string]any); ok && strings.HasPrefix(c.path, "/v1/query/") {
				drop(o, "Index", "LastContact", "KnownLeader", "ConsistencyLevel")
			}
		}},
		{"compatibility.md", "Every read of the servers' state has `X-Consul-Index` and `X-Consul-Effective-Consistency`", func(_ call, consul, muster *reply) {
			for _, name := range []string{"X-Consul-Index", "X-Consul-Effective-Consistency"} {
				if consul.headers[name] == "" {
					delete(muster.headers, name)
				}
			}
		}},
		{"catalog.md", "no `consul-network-segment`", eachObject(func(o map[string]any) { drop(o, "consul-network-segment") })},
		{"compatibility.md", "Where Consul gives `null` for empty tags, results or `Meta`", func(_ call, consul, muster *reply) {
			objects(consul.body, func(o map[string]any) {
				emptyIfNull(o, []any{}, "Nodes")
				if o["Node"] != nil {
					emptyIfNull(o, []any{}, "Services", "Checks")
				}
				if _, isQuery := o["Failover"]; !isQuery {
					emptyIfNull(o, []any{}, "Tags")
					emptyIfNull(o, object{}, "Meta", "NodeMeta")
				}
			})
			objects(muster.body, func(o map[string]any) {
				if _, isService := o["Port"]; isService {
					emptyIfNull(o, object{}, "Meta")
				}
			})
		}},
		{"catalog.md", "A check's `ServiceName` and `ServiceTags` follow its service", eachObject(func(o map[string]any) {
			if _, isCheck := o["CheckID"]; isCheck {
				drop(o, "ServiceTags")
			}
		})},
		{"services.md", "a check has its `Type`, and its `Definition` is `{}`", func(c call, consul, muster *reply) {
			if strings.HasPrefix(c.path, "/v1/agent/health/") {
				eachObject(func(o map[string]any) { drop(o, "Type", "Definition") })(c, consul, muster)
			}
		}},
		{"services.md", "`maintenance` always outranks `critical`", func(c call, consul, muster *reply) {
			const reason = "X-Consul-Reason"
			if strings.HasPrefix(c.path, "/v1/agent/health/service/name/") && consul.headers[reason] == "critical" && muster.headers[reason] == "maintenance" {
				if consul.headers[reason] = "maintenance"; consul.body == "critical" {
					consul.body = "maintenance"
				}
			}
		}},
		{"services.md", "`format=text` also applies to a 404", func(c call, consul, _ *reply) {
			if strings.HasSuffix(c.path, "format=text") && consul.status == http.StatusNotFound {
				delete(consul.headers, "Content-Type")
			}
		}},
		{"dns.md", "Instances that share an address and a port", hideSharedTargets},
		{"dns.md", "An instance whose critical check a query ignores", hideZeroWeights},
		{"kv.md", "the result of a write that changes nothing has the key's `ModifyIndex`", func(c call, consul, muster *reply) {
			if c.path == "/v1/txn" {
				eachObject(func(o map[string]any) { drop(o, "Changed") })(c, consul, muster)
			}
		}},
		{"kv.md", "Its `Index` is the real one", func(c call, consul, muster *reply) {
			if c.path == "/v1/txn" {
				eachObject(func(o map[string]any) { drop(o, "Index") })(c, consul, muster)
			}
		}},
	}
}

// hideSharedTargets leaves one SRV record, with no weight, for each target and port that Consul gives more than once.
func hideSharedTargets(c call, consul, muster *reply) {
	if c.method != methodDNS || c.body != "SRV" {
		return
	}
	target := func(record any) string { return strings.SplitN(record.(string), " ", 3)[2] }
	counts := map[string]int{}
	for _, record := range consul.body.([]any) {
		counts[target(record)]++
	}
	for _, r := range []*reply{consul, muster} {
		records := r.body.([]any)
		for i, record := range records {
			if counts[target(record)] > 1 {
				records[i] = target(record)
			}
		}
		sortList(records)
		r.body = slices.Compact(records)
	}
}

// hideZeroWeights gives weight 0 to those of Muster's records for a query that have it in Consul's.
func hideZeroWeights(c call, consul, muster *reply) {
	if c.method != methodDNS || !strings.Contains(c.path, ".query.") {
		return
	}
	records := muster.body.([]any)
	for i, record := range records {
		if parts := strings.SplitN(record.(string), " ", 3); len(parts) == 3 {
			if zero := any(parts[0] + " 0 " + parts[2]); slices.Contains(consul.body.([]any), zero) {
				records[i] = zero
			}
		}
	}
	sortList(records)
}

// hideErrorTexts keeps the starts of the texts that clients are known to match.
func hideErrorTexts(c call, consul, muster *reply) {
	matched := []string{"Invalid Session TTL", "invalid session", "Session id '", "Request body(", "CheckID \"", "method ", "No path to datacenter"}
	for _, r := range []*reply{consul, muster} {
		objects(r.body, func(o map[string]any) { drop(o, "What") })
		if text, ok := r.body.(string); ok && text != "" && r.status >= http.StatusBadRequest && r.headers["X-Consul-Reason"] == "" {
			if i := slices.IndexFunc(matched, func(start string) bool { return strings.HasPrefix(text, start) }); i >= 0 {
				r.body = matched[i]
			} else {
				r.body = "an error"
			}
		}
	}
}

// A divergence is a deliberate difference in whether a call is taken. Random calls avoid these, since the states would part.
type divergence struct {
	page, says     string
	call           call
	consul, muster int
}

func divergences() []divergence {
	register := func(service object) call {
		return put("/v1/catalog/register", object{"Node": "n1", "Address": "127.9.0.1", "Service": service})
	}
	return []divergence{
		{"kv.md", "A malformed `cas` or `flags` is 400", put("/v1/kv/a?cas=x", 1), 500, 400},
		{"kv.md", "Keys with `//` or `..` are stored as they are", put("/v1/kv/a//b", 1), 301, 200},
		{"kv.md", "A transaction may have 128 operations", txnOf(slices.Repeat([]object{{"KV": object{"Verb": "set", "Key": "a"}}}, 128)), 413, 200},
		{"kv.md", "an operation that names nothing", txnOf([]object{{}}), 200, 409},
		{"catalog.md", "A bad `filter` or `limit` is a 400", get("/v1/catalog/nodes?filter=Odd==1"), 500, 400},
		{"catalog.md", "a port outside 0 to 65535", register(object{"Service": "x", "Port": 65536}), 200, 500},
		{"catalog.md", "A check status other than", put("/v1/catalog/register", object{"Node": "n1", "Address": "a", "Check": object{"Name": "c", "Status": "odd"}}), 200, 500},
		{"compatibility.md", "Registering a proxy or `Connect` settings is an error", register(object{"Service": "x", "Connect": object{"Native": true}}), 200, 400},
		{"services.md", "A bad `filter` or an empty ID", get("/v1/agent/services?filter=Odd==1"), 500, 400},
		{"services.md", "A bad `filter` or an empty ID", put("/v1/agent/service/deregister/", nil), 500, 400},
		{"services.md", "The service ID `consul`", put("/v1/agent/service/register", object{"Name": "consul"}), 200, 400},
		{"services.md", "ports above 65535", put("/v1/agent/service/register", object{"Name": "x", "Port": 65536}), 200, 400},
		{"services.md", "the check IDs `serfHealth`", put("/v1/agent/check/register", object{"Name": "serfHealth", "TTL": "1h"}), 200, 400},
		{"events.md", "A bad filter gets status 400", put("/v1/event/fire/e?node=(", 1), 500, 400},
		{"events.md", "an oversized event 413", put("/v1/event/fire/e", strings.Repeat("x", 600)), 500, 413},
	}
}

// A parting is a deliberate difference that takes several calls to show. Random calls avoid these too.
type parting struct {
	page, says string
	calls      []call
	// consul and muster are parts of the last reply that the other side's lacks.
	consul, muster string
}

func partings() []parting {
	service := func(node, id, name string, checks ...object) call {
		return put("/v1/catalog/register", object{"Node": node, "Address": "127.9.0.1", "Service": object{"ID": id, "Service": name}, "Checks": checks})
	}
	session := call{method: "PUT", path: "/v1/session/create", body: `{"LockDelay":"60s"}`, names: "<session1>"}
	return []parting{
		{"catalog.md", "The IDs of services and checks are case-sensitive",
			[]call{service("p1", "id", "lower"), service("p1", "ID", "upper"), get("/v1/catalog/service/lower")}, "] []", `"ServiceID":"id"`},
		{"catalog.md", "A check's `ServiceName` and `ServiceTags` follow its service",
			[]call{service("p2", "id", "old", object{"Name": "c", "ServiceID": "id"}), service("p2", "id", "new"), get("/v1/health/node/p2")}, `"old"`, `"new"`},
		{"kv.md", "a service keeps its `TaggedAddresses`", []call{
			service("p3", "id", "s"),
			txnOf([]object{{"Service": object{"Verb": "set", "Node": "p3", "Service": object{"ID": "t", "Service": "t", "TaggedAddresses": object{"wan": object{"Port": 1}}}}}}),
		}, `"Service":"t","Tags"`, `"wan"`},
		{"kv.md", "An ended session is reported even while the key's lock delay runs", []call{
			session, put("/v1/kv/l?acquire=<session1>", 1), put("/v1/session/destroy/<session1>", nil), put("/v1/kv/l?acquire=<session1>", 1),
		}, "false", "invalid session"},
		{"services.md", "`replace-existing-checks` does not end maintenance mode", []call{
			put("/v1/agent/service/register", object{"Name": "m"}), put("/v1/agent/service/maintenance/m?enable=true", nil),
			put("/v1/agent/service/register?replace-existing-checks", object{"Name": "m"}), get("/v1/agent/checks?filter=ServiceID==m"),
		}, "] {}", "_service_maintenance:m"},
		{"services.md", "Enabling maintenance mode again with a reason replaces the old one", []call{
			put("/v1/agent/maintenance?enable=true&reason=first", nil), put("/v1/agent/maintenance?enable=true&reason=second", nil), get("/v1/health/node/s1"),
		}, "first", "second"},
		{"services.md", "A check that is registered again as another kind, or for another service, starts afresh", []call{
			put("/v1/agent/check/register", object{"Name": "again", "TTL": "1h", "Status": "passing"}),
			put("/v1/agent/check/register", object{"Name": "again", "TTL": "1h", "ServiceID": "m"}), get("/v1/agent/checks?filter=Name==again"),
		}, "passing", "critical"},
	}
}

func TestDivergencesAreAsDeclared(t *testing.T) {
	t.Parallel()
	consul, muster := startPair(t)
	for _, p := range partings() {
		var a, b string
		for _, c := range p.calls {
			a, b = consul.send(c).String(), muster.send(c).String()
		}
		if !strings.Contains(a, p.consul) || !strings.Contains(b, p.muster) || strings.Contains(a, p.muster) || strings.Contains(b, p.consul) {
			t.Errorf("%s: want %s and %s\nConsul: %s\nMuster: %s", p.says, p.consul, p.muster, a, b)
		}
	}
	for _, d := range divergences() {
		if a, b := consul.send(d.call), muster.send(d.call); a.status != d.consul || b.status != d.muster {
			t.Errorf("%.200v: want %d and %d\nConsul: %.200v\nMuster: %.200v", d.call, d.consul, d.muster, a, b)
		}
	}
}

func TestDifferencesAreDocumented(t *testing.T) {
	t.Parallel()
	check := func(page, says string) {
		text, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", page))
		must(t, err)
		if !strings.Contains(strings.Join(strings.Fields(string(text)), " "), says) {
			t.Errorf("docs/%s does not say %q", page, says)
		}
	}
	for _, d := range differences() {
		check(d.page, d.says)
	}
	for _, p := range partings() {
		check(p.page, p.says)
	}
	for _, d := range divergences() {
		check(d.page, d.says)
	}
}
