//go:build outside && linux

package compat

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
)

// generator makes calls over a few names, so that they often meet. It sees no reply, so a seed fixes the sequence.
type generator struct {
	*rand.Rand
	sessions, queries int
}

type object = map[string]any

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// some drops each of the object's fields named in optional half of the time.
func (g *generator) some(o object, optional ...string) object {
	for _, name := range optional {
		if g.IntN(2) == 0 {
			delete(o, name)
		}
	}
	return o
}

// params gives each parameter one time in four.
func (g *generator) params(choices ...string) string {
	var chosen []string
	for _, p := range choices {
		if g.IntN(4) == 0 {
			chosen = append(chosen, p)
		}
	}
	return "?" + strings.Join(chosen, "&")
}

func get(path string) call           { return call{method: "GET", path: path} }
func put(path string, body any) call { return call{method: "PUT", path: path, body: encode(body)} }

func (g *generator) next() call {
	return pick(g, g.kvWrite, g.kvWrite, g.kvRead, g.txn, g.catalogTxn, g.sessionCall, g.catalogWrite, g.catalogWrite, g.catalogRead, g.catalogRead,
		g.healthRead, g.healthRead, g.agentWrite, g.agentWrite, g.agentRead, g.queryCall, g.question, g.badInput)()
}

func (g *generator) key() string       { return pick(g, "a", "a/", "a/b", "a/b/c", "a/c", "ab", "B", "é:1") }
func (g *generator) prefix() string    { return pick(g, "", "a", "a/", "a/b", "z") }
func (g *generator) node() string      { return pick(g, "n1", "n2", "n3") }
func (g *generator) anyNode() string   { return pick(g, "n1", "n2", "N2", "n3", "s1", "none") }
func (g *generator) service() string   { return pick(g, "web", "db", "cache") }
func (g *generator) serviceID() string { return pick(g, "web", "web", "db", "i/1", "i:2") }
func (g *generator) checkID() string   { return pick(g, "c1", "c2", "service:web") }
func (g *generator) status() string {
	return pick(g, "passing", "passing", "passing", "warning", "critical")
}
func (g *generator) tags() []string {
	return pick(g, []string{}, []string{"v1"}, []string{"v2", "v1"}, []string{"V2", "x=y"})
}
func (g *generator) meta() object {
	return pick(g, object{}, object{"env": "prod"}, object{"env": "dev", "rack": "1"})
}
func (g *generator) session() string { return fmt.Sprintf("<session%d>", max(0, g.sessions-g.IntN(4))) }
func (g *generator) query() string   { return fmt.Sprintf("<query%d>", max(0, g.queries-g.IntN(3))) }
func (g *generator) mode() string {
	return pick(g, "stale", "consistent", "wait=1s", "dc=dc1", "index=0")
}

func (g *generator) index(path string) string {
	return pick(g, "0", "999999", "<index "+path+">", "<index "+path+">")
}

func (g *generator) filter(expressions ...string) string {
	e := pick(g, expressions...)
	e = pick(g, e, e, "not "+e, e+" and "+pick(g, expressions...), "("+e+") or "+pick(g, expressions...))
	return "filter=" + url.QueryEscape(e)
}

func (g *generator) kvWrite() call {
	path := "/v1/kv/" + g.key()
	switch g.IntN(12) {
	case 0:
		return call{method: "DELETE", path: path + pick(g, "", "?cas="+g.index(path))}
	case 1:
		return call{method: "DELETE", path: pick(g, path, "/v1/kv/"+g.prefix()) + "?recurse"}
	}
	condition := pick(g, "", "cas="+g.index(path), "acquire="+g.session(), "acquire="+g.session(), "release="+g.session())
	return call{method: "PUT", path: path + "?" + condition + pick(g, "", "", "&flags=7", "&flags=18446744073709551615"), body: pick(g, "", "x", "y", "\x00<\"")}
}

func (g *generator) kvRead() call {
	return get("/v1/kv/" + pick(g, g.key()+g.params("raw", g.mode()), g.prefix()+"?recurse", g.prefix()+"?keys"+pick(g, "", "&separator=/", "&separator=b")))
}

// txnOf lets an index stand-in take the place of a number.
func txnOf(ops []object) call {
	c := put("/v1/txn", ops)
	c.body = strings.NewReplacer(`"#`, "", `#"`, "").Replace(c.body)
	return c
}

func (g *generator) txn() call {
	var ops []object
	for range 1 + g.IntN(3) {
		key := g.key()
		verb := pick(g, "set", "set", "set", "cas", "lock", "unlock", "get", "get-tree", "check-index", "check-session", "check-not-exists", "delete", "delete-tree", "delete-cas")
		op := object{"Verb": verb, "Key": key, "Value": pick(g, "eA==", "eQ=="), "Flags": 3, "Index": "#" + g.index("/v1/kv/"+key) + "#"}
		if strings.Contains(verb, "lock") || verb == "check-session" {
			op["Session"] = g.session()
		}
		ops = append(ops, object{"KV": g.some(op, "Value", "Flags")})
	}
	return txnOf(ops)
}

func (g *generator) catalogTxn() call {
	node, verb := g.node(), pick(g, "get", "get", "set", "set", "set", "delete")
	setNode := object{"Node": object{"Verb": "set", "Node": object{"Node": node, "ID": nodeID(node), "Address": "127.9.0.1", "Datacenter": "dc1", "Meta": g.meta()}}}
	instance := g.instance("Service")
	delete(instance, "TaggedAddresses")
	return txnOf(pick(g,
		[]object{{"Node": object{"Verb": "get", "Node": object{"Node": node}}}},
		[]object{setNode, {"Service": object{"Verb": verb, "Node": node, "Service": instance}}},
		[]object{setNode, {"Check": object{"Verb": verb, "Check": object{"Node": node, "CheckID": g.checkID(), "Name": "n", "Status": g.status()}}}},
	))
}

func (g *generator) sessionCall() call {
	switch g.IntN(8) {
	case 0, 1, 2:
		// There is no lock delay, so that timing decides nothing.
		s := object{"Name": "s", "TTL": pick(g, "1h", "3600.5s"), "Behavior": pick(g, "release", "delete"), "LockDelay": "0s"}
		if g.IntN(3) == 0 {
			s["Node"], s[pick(g, "Checks", "NodeChecks")] = pick(g, "s1", g.node()), pick(g, []string{}, []string{g.checkID()})
		}
		c := put("/v1/session/create", g.some(s, "Name", "TTL", "Behavior"))
		g.sessions++
		c.names = fmt.Sprintf("<session%d>", g.sessions)
		return c
	case 3, 4:
		return call{method: "PUT", path: "/v1/session/" + pick(g, "destroy/", "renew/") + g.session()}
	}
	return get("/v1/session/" + pick(g, "list", "info/"+g.session(), "node/"+g.anyNode()))
}

func nodeID(node string) string { return "2222222" + node[1:] + "-2222-2222-2222-222222222222" }

func (g *generator) instance(nameKey string) object {
	// An ID keeps its name, since Consul would leave the old name on its checks.
	// It has ports of its own, since of two instances at one address, DNS gives either.
	id := g.serviceID()
	port := pick(g, 80, 90) + slices.Index([]string{"web", "db", "i/1", "i:2"}, id)
	return g.some(object{
		"ID": id, nameKey: map[string]string{"web": "web", "db": "db", "i/1": "web", "i:2": "cache"}[id], "Tags": g.tags(), "Port": port, "Address": pick(g, "127.9.1.1", "127.9.1.2"), "Meta": g.meta(),
		"Weights": object{"Passing": 3, "Warning": g.IntN(3)}, "EnableTagOverride": g.IntN(2) == 0,
		"TaggedAddresses": object{"wan": object{"Address": "127.9.2.1", "Port": 8}},
	}, "Tags", "Address", "Meta", "Weights", "EnableTagOverride", "TaggedAddresses")
}

func (g *generator) catalogWrite() call {
	node := g.node()
	if g.IntN(6) == 0 {
		return put("/v1/catalog/deregister", g.some(object{"Node": node, "ServiceID": g.serviceID(), "CheckID": g.checkID()}, "ServiceID", "CheckID"))
	}
	check := func() object {
		return g.some(object{
			"CheckID": g.checkID(), "Name": "check", "Status": g.status(), "ServiceID": g.serviceID(), "Notes": "n", "Output": pick(g, "o", "p"),
			"Definition": object{"TCP": "127.0.0.1:1", "Interval": "10s"},
		}, "ServiceID", "Notes", "Output", "Definition")
	}
	return put("/v1/catalog/register", g.some(object{
		"Node": node, "ID": nodeID(node), "Address": "127.9.0." + pick(g, node[1:], "9"), "NodeMeta": g.meta(), "TaggedAddresses": object{"wan": "127.9.3.1"},
		"SkipNodeUpdate": g.IntN(2) == 0, "Service": g.instance("Service"), "Check": check(), "Checks": []object{check()},
	}, "NodeMeta", "TaggedAddresses", "SkipNodeUpdate", "Check", "Checks", "Checks"))
}

func (g *generator) serviceFilter() string {
	return g.filter(`Service == web`, `"v1" in Tags`, `Port != 80`, `Meta.env == "prod"`, `Tags is empty`, `ID matches "^[wd]"`, `Weights.Passing == 3`, `env in Meta`)
}

func (g *generator) checkFilter() string {
	return g.filter(`Status == passing`, `ServiceName != ""`, `Notes == n`, `CheckID matches "c[12]"`, `Node != s1`)
}

func (g *generator) catalogRead() call {
	nodeMeta := "node-meta=" + pick(g, "env:prod", "rack:1", "env")
	return get("/v1/catalog/" + pick(g,
		"datacenters",
		"nodes"+g.params(g.mode(), nodeMeta, g.filter(`Node == n1`, `Meta.env != prod`, `wan in TaggedAddresses`, `Address matches "9$"`)),
		"services"+g.params(g.mode(), nodeMeta),
		"service/"+pick(g, g.service(), "WEB")+g.params(g.mode(), nodeMeta, "tag=v1", "tag=v2", g.filter(`ServicePort == 80`, `ServiceTags contains v1`, `NodeMeta.env == dev`, `ServiceMeta is not empty`)),
		pick(g, "node/", "node-services/")+pick(g, g.anyNode(), nodeID(g.node()))+g.params(g.mode(), g.serviceFilter()),
	))
}

func (g *generator) healthRead() call {
	checks := g.params(g.mode(), g.checkFilter())
	service := "service/" + g.service() + g.params(g.mode(), "passing", "tag=v1", "node-meta=env:prod",
		g.filter(`Service.Port == 80`, `Checks.Status == passing`, `Checks.Status != passing`, `Node.Meta.env == prod`, `v1 not in Service.Tags`, `Checks is empty`))
	return get("/v1/health/" + pick(g, service, service, "node/"+g.anyNode()+checks, "checks/"+g.service()+checks, "state/"+pick(g, "any", g.status())+checks))
}

func (g *generator) agentWrite() call {
	ttl := func() object {
		return g.some(object{"TTL": "1h", "Status": g.status(), "Notes": "n"}, "Status", "Notes")
	}
	bare := func(path string) call { return call{method: "PUT", path: "/v1/agent/" + path} }
	switch g.IntN(10) {
	case 0, 1, 2:
		s := g.instance("Name")
		s["Check"], s["Checks"] = ttl(), []object{ttl(), ttl()}
		path := "/v1/agent/service/register"
		// These two are never in maintenance, which Consul would end.
		if s["ID"] == "web" || s["ID"] == "i:2" {
			path += g.params("replace-existing-checks")
		}
		return put(path, g.some(s, "Check", "Checks", "Checks"))
	case 3:
		c := pick(g, object{"ID": "c1", "Status": "passing"}, object{"ID": "c2", "ServiceID": "web"})
		c["Name"], c["TTL"], c["Notes"] = "check", "1h", pick(g, "", "n")
		return put("/v1/agent/check/register", c)
	case 4:
		return bare(pick(g, "service/deregister/"+g.serviceID(), "check/deregister/"+g.checkID()))
	case 5:
		return bare(pick(g, "maintenance?reason=why&", "service/maintenance/db?reason=why&", "service/maintenance/i/1?") + "enable=" + pick(g, "true", "false", "false"))
	case 6:
		return put("/v1/agent/check/update/"+g.checkID(), object{"Status": g.status(), "Output": pick(g, "", "out")})
	}
	return bare("check/" + pick(g, "pass/", "pass/", "warn/", "fail/") + g.checkID() + g.params("note=hello"))
}

func (g *generator) agentRead() call {
	return get("/v1/agent/" + pick(g, "services"+g.params(g.serviceFilter()), "checks"+g.params(g.checkFilter()), "service/"+g.serviceID(),
		"health/service/"+pick(g, "id/"+g.serviceID(), "name/"+g.service())+g.params("format=text")))
}

func (g *generator) queryCall() call {
	definition := g.some(object{
		"Name": pick(g, "q1", "q2"), "Session": g.session(), "DNS": object{"TTL": "5s"},
		"Service": g.some(object{
			"Service": g.service(), "OnlyPassing": true, "Tags": pick(g, []string{"v1"}, []string{"!v2"}), "NodeMeta": g.meta(), "ServiceMeta": g.meta(), "IgnoreCheckIDs": []string{"c1"},
		}, "OnlyPassing", "Tags", "NodeMeta", "NodeMeta", "ServiceMeta", "ServiceMeta", "IgnoreCheckIDs"),
	}, "Session", "Session", "DNS")
	if g.IntN(4) == 0 {
		definition = object{"Name": "t-", "Template": object{"Type": "name_prefix_match", "Regexp": "^t-(.*)$"}, "Service": object{"Service": pick(g, "${name.suffix}", "${match(1)}")}}
	}
	switch g.IntN(10) {
	case 0, 1:
		g.queries++
		return call{method: "POST", path: "/v1/query", body: encode(definition), names: fmt.Sprintf("<query%d>", g.queries)}
	case 2:
		return put("/v1/query/"+g.query(), definition)
	case 3:
		return call{method: "DELETE", path: "/v1/query/" + g.query()}
	case 4:
		return get(pick(g, "/v1/query", "/v1/query/"+g.query()))
	}
	return get("/v1/query/" + pick(g, "q1", "Q2", "t-"+g.service()) + pick(g, "/execute", "/execute", "/explain"))
}

func (g *generator) question() call {
	name := pick(g, g.service()+".service", "v1."+g.service()+".service", "WEB.Service.dc1", "_"+g.service()+pick(g, "._tcp", "._v2")+".service", pick(g, "q1", "t-web")+".query")
	return pick(g,
		call{method: methodDNS, path: name + ".consul.", body: "A"},
		call{method: methodDNS, path: name + ".consul.", body: "SRV"},
		call{method: methodDNS, path: pick(g, g.anyNode()+".node", "7f090101.addr.dc1") + ".consul.", body: "A"},
	)
}

// badInput is refused by both, or changes nothing.
func (g *generator) badInput() call {
	method, rest, _ := strings.Cut(pick(g,
		`GET /v1/kv/`, `PUT /v1/kv/`, `DELETE /v1/kv/`, `POST /v1/kv/a`, `PUT /v1/kv/a?cas=1&acquire=x`, `DELETE /v1/kv/a?cas=1&recurse`,
		`GET /v1/kv/a?index=x`, `GET /v1/kv/a?wait=x`, `GET /v1/kv/a?stale&consistent`, `GET /v1/kv/a?dc=nowhere`, `PUT /v1/kv/big `+strings.Repeat("x", 512<<10+1),
		`PUT /v1/txn {`, `PUT /v1/txn {}`, `PUT /v1/txn [{"KV":{"Verb":"set"}}]`, `PUT /v1/txn [{"KV":{"Verb":"what","Key":"a"}}]`, `PUT /v1/txn [{"KV":{"Verb":"set","Key":"a","Value":"?"}}]`,
		`PUT /v1/session/create {"TTL":"5s"}`, `PUT /v1/session/create {"TTL":"25h"}`, `PUT /v1/session/create {"TTL":"x"}`, `PUT /v1/session/create {"Behavior":"x"}`,
		`PUT /v1/session/create {"Node":"none"}`, `PUT /v1/session/create [`, `PUT /v1/session/renew/`, `GET /v1/session/info/`, `GET /v1/session/create`,
		`PUT /v1/catalog/register {}`, `PUT /v1/catalog/register {"Node":"n1"}`, `PUT /v1/catalog/register {"Node":"n1","Address":"a","ID":"x"}`, `PUT /v1/catalog/register x`,
		`PUT /v1/catalog/register {"Node":"n1","Address":"a","Service":{"ID":"x"}}`, `PUT /v1/catalog/deregister {}`,
		`GET /v1/catalog/service/`, `GET /v1/catalog/node/`, `GET /v1/health/state/`, `GET /v1/health/state/odd`, `GET /v1/health/service/web?passing=x`,
		`PUT /v1/agent/service/register {}`, `PUT /v1/agent/service/register {"Name":"x","Address":"0.0.0.0"}`, `PUT /v1/agent/service/register {"Name":"x","Port":"x"}`,
		`PUT /v1/agent/service/register {"Name":"x","Weights":{"Passing":-1}}`, `PUT /v1/agent/service/register {"Name":"x","Meta":{"a b":"c"}}`,
		`PUT /v1/agent/service/register {"Name":"x","Check":{"TTL":"1h","Status":"x"}}`, `PUT /v1/agent/service/register {"Name":"x","Check":{"TCP":"127.0.0.1:1"}}`,
		`PUT /v1/agent/check/register {"TTL":"1h"}`, `PUT /v1/agent/check/register {"Name":"x"}`, `PUT /v1/agent/check/register {"Name":"x","TTL":"x"}`,
		`PUT /v1/agent/check/update/c1 {"Status":"x"}`, `PUT /v1/agent/maintenance`, `PUT /v1/agent/maintenance?enable=x`, `GET /v1/agent/service/deregister/web`,
		`POST /v1/query {"Name":"x"}`, `POST /v1/query {"Name":"x","Service":{"Service":"web"},"DNS":{"TTL":"x"}}`, `POST /v1/query [`, `PUT /v1/event/fire/`,
	), " ")
	path, body, _ := strings.Cut(rest, " ")
	return call{method: method, path: path, body: body}
}
