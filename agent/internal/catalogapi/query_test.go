package catalogapi_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

func (r *rig) create(q api.PreparedQueryDefinition) string {
	r.t.Helper()
	id, _, err := r.PreparedQuery().Create(&q, nil)
	r.must(err)
	return id
}

func (r *rig) execute(name string) (result *api.PreparedQueryExecuteResponse, nodes []string) {
	r.t.Helper()
	result, _, err := r.PreparedQuery().Execute(name, nil)
	r.must(err)
	for _, in := range result.Nodes {
		nodes = append(nodes, in.Node.Node)
	}
	return result, nodes
}

func TestQuerySelection(t *testing.T) {
	r := newRig(t)
	r.populate()
	all := []string{"up"}
	id := r.create(api.PreparedQueryDefinition{Name: "q", Service: api.ServiceQuery{Service: "web"}})
	for want, s := range map[string]api.ServiceQuery{
		"a agent d":   {},
		"a d":         {OnlyPassing: true},
		"a agent c d": {OnlyPassing: true, IgnoreCheckIDs: all},
		"agent":       {Tags: []string{"V1", "!blue"}},
		"d":           {NodeMeta: map[string]string{"name": "d"}},
		"a":           {ServiceMeta: map[string]string{"on": "a"}},
		"agent c a d": {Near: "_agent", IgnoreCheckIDs: all},
		"c agent a d": {Near: "_ip", IgnoreCheckIDs: all},
	} {
		s.Service = "web"
		_, err := r.PreparedQuery().Update(&api.PreparedQueryDefinition{ID: id, Name: "q", Service: s, DNS: api.QueryDNSOptions{TTL: "5s"}}, nil)
		r.must(err)
		result, nodes := r.execute("Q")
		if s.Near == "" {
			slices.Sort(nodes)
		}
		if strings.Join(nodes, " ") != want || result.DNS.TTL != "5s" || result.Datacenter != "dc1" {
			t.Errorf("%+v: got %v in %+v, want %s", s, nodes, result, want)
		}
	}
	other := r.create(api.PreparedQueryDefinition{Name: "other", Service: api.ServiceQuery{Service: "web", Near: "a"}})
	if _, body := r.send("root", "GET", "query/"+other+"/execute?near=c&limit=2", ""); nodesIn(body) != "agent a" {
		t.Errorf("got %s", body)
	}
	_, err := r.PreparedQuery().Delete(id, nil)
	r.must(err)
	r.expect("root", "GET", "query/q/execute", "", 404, "Query not found")
	r.expect("root", "GET", "query/"+id, "", 404, "Query not found")
	r.expect("root", "DELETE", "query/"+id, "", 500, "Cannot modify non-existent prepared query")
}

func TestQueryTemplates(t *testing.T) {
	r := newRig(t)
	r.populate()
	template := api.QueryTemplate{Type: "name_prefix_match", Regexp: `^geo-(\w+)-?(.*)$`, RemoveEmptyTags: true}
	r.create(api.PreparedQueryDefinition{Template: template, Service: api.ServiceQuery{Service: "${name.full}"}})
	r.create(api.PreparedQueryDefinition{Name: "geo-", Template: template, Service: api.ServiceQuery{Service: "${match(1)}", Tags: []string{"${match(2)}", "${match(9)}${agent.segment}"}}})
	id := r.create(api.PreparedQueryDefinition{Name: "geo-x", Template: template, Service: api.ServiceQuery{Service: "${ name.prefix }|${name.suffix}|$${x}"}})
	r.create(api.PreparedQueryDefinition{Name: "geo-w", Service: api.ServiceQuery{Service: "plain"}})
	for name, want := range map[string]int{"web": 3, "geo-web": 3, "geo-web-blue": 1, "geo-db": 0} {
		if _, nodes := r.execute(name); len(nodes) != want {
			t.Errorf("%s finds %v", name, nodes)
		}
	}
	r.expect("root", "GET", "query/GEO-Xyz/explain", "", 200, `"Service":"geo-x|yz|${x}"`)
	r.expect("root", "GET", "query/geo-w/explain", "", 200, `"Service":"plain"`)
	r.expect("root", "GET", "query/"+id+"/execute", "", 500, "only be resolved by name")

	const web, prefix = `"Service":{"Service":"web"}}`, `{"Name":"t","Template":{"Type":"name_prefix_match"`
	for body, want := range map[string]string{
		`{` + web:                                                 "Must be bound to a session",
		`{"Name":"q"}`:                                            "Must provide a Service name",
		`{"Name":"GEO-",` + web:                                   "aliases an existing query name",
		`{"Name":"` + id + `",` + web:                             "aliases an existing query ID",
		`{"ID":"x","Name":"q",` + web:                             "ID must be empty",
		`{"Name":"q","Token":"<hidden>",` + web:                   "Bad Token",
		`{"Name":"q","DNS":{"TTL":"-1s"},` + web:                  "Bad DNS TTL",
		`{"Name":"q","Template":{"Type":"x"},` + web:              "Bad Template.Type",
		`{"Template":{"Type":"name_prefix_match"},` + web:         "empty name already exists",
		prefix + `,"Regexp":"("},` + web:                          "Bad Regexp",
		prefix + `},"Service":{"Service":"${foo}"}}`:              "use name.full",
		prefix + `},"Service":{"Service":"${name.full"}}`:         "not closed",
		`{"Name":"q","Service":{"Service":"web","Connect":true}}`: "no service mesh",
	} {
		r.expect("root", "POST", "query", body, 500, want)
	}
	r.expect("root", "POST", "query", `{"Name":"q","Service":{"Service":"web","Failover":{"Targets":[{"Peer":"p"}]}}}`, 400, "Failover.Datacenters")
}

func TestQueryFailover(t *testing.T) {
	r := newRig(t)
	r.add("dc1", "here", "10.0.0.1", api.HealthCritical)
	r.add("dc3", "far", "10.3.0.1", api.HealthPassing)
	for name, c := range map[string]struct {
		failover         api.QueryFailoverOptions
		datacenter       string
		failovers, found int
	}{
		"none":    {api.QueryFailoverOptions{}, "dc1", 0, 0},
		"short":   {api.QueryFailoverOptions{NearestN: 2}, "dc2", 2, 0},
		"nearest": {api.QueryFailoverOptions{NearestN: 9}, "dc3", 3, 1},
		"named":   {api.QueryFailoverOptions{NearestN: 1, Datacenters: []string{"unknown", "dc1", "dc2", "dc3", "silent"}}, "dc3", 2, 1},
	} {
		r.create(api.PreparedQueryDefinition{Name: name, Service: api.ServiceQuery{Service: "web", Failover: c.failover}})
		got, nodes := r.execute(name)
		if got.Datacenter != c.datacenter || got.Failovers != c.failovers || len(nodes) != c.found || (c.found > 0 && got.Nodes[0].Node.Address != "wan-far") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestQueryACLs(t *testing.T) {
	r := newRig(t)
	r.add("dc1", "here", "10.0.0.1", api.HealthPassing, "near")
	r.add("dc3", "far", "10.3.0.1", api.HealthPassing)
	const captured = "node:*:read service:web:read"
	id := r.create(api.PreparedQueryDefinition{Name: "open", Token: captured, Service: api.ServiceQuery{Service: "web"}})
	r.create(api.PreparedQueryDefinition{Name: "closed", Service: api.ServiceQuery{Service: "web"}})
	r.create(api.PreparedQueryDefinition{Name: "remote", Token: captured, Service: api.ServiceQuery{
		Service: "web", Tags: []string{"!near"}, Failover: api.QueryFailoverOptions{Datacenters: []string{"dc3"}},
	}})
	r.expect("", "GET", "query/open/execute", "", 200, "here")
	r.expect("", "GET", "query/remote/execute", "", 200, "far")
	r.expect("", "GET", "query/closed/execute", "", 200, `"Nodes":[]`)
	r.expect(captured, "GET", "query/closed/execute", "", 200, "here")
	r.expect("", "GET", "query", "", 200, "[]")
	r.expect("query:open:read", "GET", "query", "", 200, "!closed")
	for _, path := range []string{"query", "query/" + id, "query/open/explain"} {
		r.expect("query:open:read", "GET", path, "", 200, "hidden")
		r.expect("query:*:write", "GET", path, "", 200, "!"+captured)
		r.expect("acl::write", "GET", path, "", 200, captured)
	}
	r.expect("", "GET", "query/"+id, "", 403, "")
	r.expect("", "GET", "query/open/explain", "", 403, "")
	const renamed = `{"Name":"mine","Service":{"Service":"web"}}`
	r.expect("", "POST", "query", renamed, 403, "")
	r.expect("query:mine:write", "PUT", "query/"+id, renamed, 403, "")
	r.expect("query:*:write", "PUT", "query/"+id, renamed, 200, "")
	r.expect("query:open:write", "DELETE", "query/"+id, "", 403, "")
	r.expect("query:mine:write", "DELETE", "query/"+id, "", 200, "")
}

func TestQueryGoesWithItsSession(t *testing.T) {
	for name, end := range map[string][2]string{
		"check fails":  {"register", `{"Node":"a","SkipNodeUpdate":true,"Check":{"CheckID":"up","ServiceID":"web","Status":"critical"}}`},
		"check goes":   {"deregister", `{"Node":"A","CheckID":"up"}`},
		"service goes": {"deregister", `{"Node":"a","ServiceID":"web"}`},
		"node goes":    {"deregister", `{"Node":"a"}`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.add("", "a", "10.0.0.1", api.HealthPassing)
			wanted := model.Session{Node: "a", NodeChecks: []string{"up"}}
			if name == "node goes" {
				wanted.NodeChecks = nil
			}
			session, err := calls.SessionCreate.Call(t.Context(), r.rpc, rpc.Options{Token: "root"}, wanted)
			r.must(err)
			id := r.create(api.PreparedQueryDefinition{Session: session, Service: api.ServiceQuery{Service: "web"}})
			body := `{"Session":"` + session + `","Service":{"Service":"web"}}`
			r.expect("query:*:write", "POST", "query", body, 403, "")
			r.expect("session:a:write", "POST", "query", body, 200, "ID")
			r.expect("query:*:write", "GET", "query", "", 200, "[]")

			r.add("", "a", "10.0.0.1", api.HealthWarning)
			r.expect("", "GET", "query/"+id, "", 200, session)
			r.expect("root", "PUT", "catalog/"+end[0], end[1], 200, "true")
			r.expect("root", "GET", "query", "", 200, "[]")
			r.expect("root", "POST", "query", body, 500, "invalid session")
		})
	}
}
