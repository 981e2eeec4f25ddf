package catalogapi_test

import (
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

var nodeName = regexp.MustCompile(`"Node":"(\w+)","(Address|CheckID|Segment)"`)

// nodesIn lists the nodes that a reply names, in order.
func nodesIn(body string) string {
	var names []string
	for _, m := range nodeName.FindAllStringSubmatch(body, -1) {
		if len(names) == 0 || names[len(names)-1] != m[1] {
			names = append(names, m[1])
		}
	}
	return strings.Join(names, " ")
}

func TestSelection(t *testing.T) {
	r := newRig(t)
	r.populate()
	filter := func(expr string) string { return "?filter=" + url.QueryEscape(expr) }
	for path, want := range map[string]string{
		"catalog/nodes":                                         "a agent c d",
		"catalog/nodes?near=_agent":                             "agent c a d",
		"catalog/nodes?near=_ip":                                "c agent a d",
		"catalog/nodes?near=D":                                  "d a agent c",
		"catalog/nodes?near=nobody":                             "a agent c d",
		"catalog/nodes?node-meta=name:c":                        "c",
		"catalog/nodes?node-meta=name:c&node-meta=x:y":          "",
		"catalog/nodes" + filter("Meta.name != c"):              "a agent d",
		"catalog/service/WEB?tag=v1&near=c":                     "agent a",
		"catalog/service/web?tag=v1&tag=blue":                   "a",
		"catalog/service/web" + filter("v2 in ServiceTags"):     "c",
		"catalog/node/AGENT":                                    "agent",
		"catalog/node-services/c":                               "c",
		"health/service/web?passing":                            "a d",
		"health/service/web?passing=false&near=c":               "c agent a d",
		"health/service/web?node-meta=name:d":                   "d",
		"health/service/web" + filter("Checks.Status==warning"): "agent",
		"health/checks/web?node-meta=name:a":                    "a",
		"health/node/C":                                         "c",
		"health/state/passing":                                  "a d",
		"health/state/any?near=c":                               "c agent a d",
		"health/state/any" + filter("Status != passing"):        "agent c",
		"coordinate/nodes":                                      "a agent c",
		"coordinate/node/C":                                     "c",
	} {
		if status, body := r.send("root", "GET", path, ""); status != 200 || nodesIn(body) != want {
			t.Errorf("%s: got %d %q, want %q", path, status, nodesIn(body), want)
		}
	}
	r.expect("root", "GET", "catalog/services", "", 200, `{"web":["Blue","v1","v2"]}`)
	r.expect("root", "GET", "catalog/services?node-meta=name:d", "", 200, `{"web":[]}`)
	r.expect("root", "GET", "catalog/services"+filter("ServiceMeta.on == c"), "", 200, `{"web":["v2"]}`)

	r.place("d", 2.1)
	if _, body := r.send("root", "GET", "catalog/nodes?near=_agent", ""); nodesIn(body) != "agent d c a" {
		t.Errorf("the order is %q after d has moved", nodesIn(body))
	}
}

// The statuses and texts are those of Consul 1.7.3, but for the differences that docs/catalog.md lists.
func TestReplies(t *testing.T) {
	r := newRig(t)
	const node, id = `{"Node":"a","Address":"10.0.0.1"`, `"ID":"11111111-2222-3333-4444-555555555555"`
	for _, c := range []struct {
		method, path, body string
		status             int
		part               string
	}{
		{"GET", "catalog/nodes", "", 200, "[]"},
		{"GET", "catalog/services", "", 200, "{}"},
		{"GET", "catalog/service/x", "", 200, "[]"},
		{"GET", "catalog/node/x", "", 200, "null"},
		{"GET", "catalog/node-services/x", "", 200, `{"Node":null,"Services":null}`},
		{"GET", "catalog/datacenters", "", 200, `["dc1","dc2",`},
		{"GET", "health/service/x", "", 200, "[]"},
		{"GET", "health/node/x", "", 200, "[]"},
		{"GET", "health/checks/x", "", 200, "[]"},
		{"GET", "health/state/x", "", 200, "[]"},
		{"GET", "coordinate/nodes", "", 200, "[]"},
		{"GET", "coordinate/node/x", "", 404, ""},
		{"GET", "catalog/service/", "", 400, "Missing service name"},
		{"GET", "health/service/x?passing=x", "", 400, "Invalid value for ?passing"},
		{"GET", "health/service/x?peer=p", "", 400, "no namespaces"},
		{"GET", "catalog/nodes?filter=Foo==1", "", 400, `no field "Foo"`},
		{"GET", "catalog/connect/x", "", 501, "no service mesh"},
		{"GET", "health/ingress/x", "", 501, "no service mesh"},
		{"PUT", "catalog/register", "", 400, "Request decode failed"},
		{"PUT", "catalog/register", "{}", 500, "Must provide node"},
		{"PUT", "catalog/register", `{"Node":"a"}`, 500, "Must provide address"},
		{"PUT", "catalog/register", node + `,"ID":"x"}`, 500, "Bad node ID"},
		{"PUT", "catalog/register", node + `,"Servce":{}}`, 400, "unknown field"},
		{"PUT", "catalog/register", node + `,"Service":{"ID":"x"}}`, 500, "Must provide service name with ID"},
		{"PUT", "catalog/register", node + `,"Service":{"Service":"x","Address":"::"}}`, 500, "Invalid service address"},
		{"PUT", "catalog/register", node + `,"Service":{"Service":"x","Kind":"connect-proxy"}}`, 500, "no service mesh"},
		{"PUT", "catalog/register", node + `,"Service":{"Service":"x","Connect":{"Native":true}}}`, 400, "no service mesh"},
		{"PUT", "catalog/register", node + `,"Check":{"Name":"c","Status":"odd"}}`, 500, "Bad check status"},
		{"PUT", "catalog/register", node + `,"Check":{"Name":"c","Node":"z"}}`, 500, `check node "z" does not match node "a"`},
		{"PUT", "catalog/register", node + `,"Check":{"Name":"c","ServiceID":"z"}}`, 500, "Missing service registration"},
		{"GET", "catalog/nodes", "", 200, "[]"},
		{"PUT", "catalog/register", node + `,` + id + `,"service":{"service":"x","Proxy":{"Expose":{}}},"Checks":[null,{"Name":"c","Definition":{"TCP":"h:1"}}]}`, 200, "true"},
		{"GET", "health/service/x", "", 200, `"Tags":[],"Address":"","Meta":null,"Port":0,"Weights":{"Passing":1,"Warning":1}`},
		{"GET", "health/node/a", "", 200, `"Status":"critical","Notes":"","Output":"","ServiceID":"","ServiceName":"","ServiceTags":[],"Type":"tcp"`},
		{"GET", "catalog/service/x", "", 200, `"ServiceMeta":{}`},
		{"GET", "catalog/node/1111", "", 200, id},
		{"PUT", "catalog/deregister", `{"Node":"a","Service":"x"}`, 400, "unknown field"},
		{"PUT", "catalog/deregister", `{}`, 500, "Must provide node"},
		{"PUT", "coordinate/update", `{"Node":"a"}`, 500, "invalid coordinate"},
		{"PUT", "coordinate/update", `{"Node":"a","Coord":{"Vec":[1]}}`, 500, "incompatible coordinate"},
	} {
		r.expect("root", c.method, c.path, c.body, c.status, c.part)
	}
}

func TestBlockingReadWakesForItsOwnService(t *testing.T) {
	r := newRig(t)
	r.populate()
	_, first, err := r.Health().Service("web", "", false, nil)
	r.must(err)
	r.expect("root", "PUT", "catalog/register", `{"Node":"z","Address":"z","Service":{"Service":"db"}}`, 200, "true")
	r.add("", "d", "10.0.0.4", api.HealthPassing)
	_, quiet, err := r.Health().Service("web", "", false, &api.QueryOptions{WaitIndex: first.LastIndex, WaitTime: 10 * time.Millisecond})
	if r.must(err); quiet.LastIndex != first.LastIndex {
		t.Fatalf("the index moved from %d to %d", first.LastIndex, quiet.LastIndex)
	}
	removed := make(chan error)
	go func() {
		_, err := r.Catalog().Deregister(&api.CatalogDeregistration{Node: "c"}, nil)
		removed <- err
	}()
	left, woken, err := r.Health().Service("web", "", false, &api.QueryOptions{WaitIndex: first.LastIndex})
	r.must(<-removed)
	if r.must(err); len(left) != 3 || woken.LastIndex <= first.LastIndex {
		t.Fatalf("got %d instances at index %d", len(left), woken.LastIndex)
	}
	r.expect("root", "GET", "coordinate/node/c", "", 404, "")
}

func TestACLs(t *testing.T) {
	r := newRig(t)
	r.populate()
	for _, path := range []string{
		"catalog/nodes", "catalog/service/web", "catalog/node/a", "catalog/node-services/a", "coordinate/nodes",
		"health/service/web", "health/checks/web", "health/node/a", "health/state/any",
	} {
		for token, want := range map[string]string{"": "", "service:web:read": "", "node:a:read service:web:read": "a"} {
			if status, body := r.send(token, "GET", path, ""); status != 200 || nodesIn(body) != want {
				t.Errorf("%s as %q: got %d %s", path, token, status, body)
			}
		}
		r.expect("node:*:read", "GET", path, "", 200, `!"web"`)
	}
	r.expect("node:*:read", "GET", "catalog/services", "", 200, "{}")
	r.expect("service:web:read", "GET", "catalog/services", "", 200, "web")
	r.expect("service:web:read", "GET", "catalog/services?filter=Node==a", "", 200, "{}")
	r.expect("node:A:read", "GET", "coordinate/node/A", "", 403, "")

	const onA, id = `{"Node":"a","SkipNodeUpdate":true,`, `"ID":"11111111-2222-3333-4444-555555555555"`
	for _, c := range []struct{ path, body, refused, allowed string }{
		{"catalog/register", onA + `"ID":""}`, "", "node:a:write"},
		{"catalog/register", onA + `"Service":{"Service":"db"},"Check":{"Name":"x","ServiceID":"db"}}`, "node:a:write", "service:db:write"},
		{"catalog/register", onA + `"Check":{"Name":"n"}}`, "service:*:write", "node:a:write"},
		{"catalog/register", onA + `"Check":{"Name":"n","ServiceID":"db"}}`, "service:db:write", "service:db:write node:a:write"},
		{"catalog/register", onA + `"Service":{"Service":"db","ID":"web"}}`, "service:db:write", "service:*:write"},
		{"catalog/register", `{"Node":"A","Address":"x",` + id + `}`, "node:A:write", "node:*:write"},
		{"catalog/register", `{"Node":"b","Address":"x",` + id + `}`, "node:b:write", "node:*:write"},
		{"catalog/register", `{"Node":"c","Address":"x","Service":{"Service":"web"}}`, "service:web:write", "service:web:write node:c:write"},
		{"catalog/deregister", `{"Node":"c","CheckID":"up"}`, "service:db:write", "service:web:write"},
		{"catalog/deregister", `{"Node":"c","ServiceID":"web"}`, "service:db:write", "service:web:write"},
		{"catalog/deregister", `{"Node":"d","ServiceID":"web"}`, "node:c:write", "node:d:write"},
		{"catalog/deregister", `{"Node":"d"}`, "service:*:write", "node:d:write"},
		{"coordinate/update", `{"Node":"c","Coord":{"Vec":[0,0,0,0,0,0,0,0]}}`, "node:c:read", "node:c:write"},
	} {
		r.expect(c.refused, "PUT", c.path, c.body, 403, "Permission denied")
		r.expect(c.allowed, "PUT", c.path, c.body, 200, "")
	}
}

func TestWANAddresses(t *testing.T) {
	r := newRig(t)
	r.add("dc1", "here", "10.0.0.1", api.HealthPassing)
	r.add("dc3", "far", "10.3.0.1", api.HealthPassing)
	r.expect("root", "GET", "health/service/web?dc=dc1", "", 200, `"Node":"here","Address":"10.0.0.1"`)
	for _, path := range []string{"catalog/nodes", "catalog/service/web", "catalog/node/far", "catalog/node-services/far", "health/service/web"} {
		r.expect("root", "GET", path+"?dc=dc3", "", 200, `"Node":"far","Address":"wan-far","Datacenter":"dc3"`)
	}
	found, meta, err := r.Health().Service("web", "", true, &api.QueryOptions{Datacenter: "dc3"})
	if r.must(err); found[0].Service.Address != "wan-web" || found[0].Service.Port != 8080 || !meta.AddressTranslationEnabled {
		t.Errorf("got %+v, %+v", found[0].Service, meta)
	}
}
