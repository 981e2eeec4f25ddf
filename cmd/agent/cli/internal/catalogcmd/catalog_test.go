package catalogcmd

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
)

func TestCatalogCommands(t *testing.T) {
	const here, there = `{"Node":"a","Coord":{"Vec":[0],"Height":0.001}}`, `{"Node":"b","Coord":{"Vec":[0.01]}}`
	const nodes = `[{"Node":"a","ID":"1111-22","Address":"10.0.0.1","Datacenter":"dc1","Meta":{"y":"2","x":"1"}},{"Node":"b\u001b"}]`
	replies := map[string]string{
		"/v1/catalog/datacenters": `["dc1","dc2"]`,
		"/v1/catalog/nodes":       nodes,
		"/v1/catalog/nodes?filter=x&near=_agent&node-meta=a%3Ab": `[]`,
		"/v1/catalog/service/web":                                `[{"Node":"a","Address":"10.0.0.1","Datacenter":"dc1"}]`,
		"/v1/catalog/services":                                   `{"web":["a","b"],"consul":[]}`,
		"/v1/catalog/node/a":                                     `{"Services":{"1":{"Service":"web","Tags":["b"]},"2":{"Service":"web","Tags":["a","b"]}}}`,
		"/v1/catalog/node/none":                                  `null`,
		"/v1/agent/self":                                         `{"Config":{"NodeName":"a","Datacenter":"dc1"}}`,
		"/v1/coordinate/node/a":                                  "[" + here + "]",
		"/v1/coordinate/node/b":                                  "[" + there + "]",
		"/v1/coordinate/datacenters":                             `[{"Datacenter":"dc1","Coordinates":[` + here + `]},{"Datacenter":"dc2","Coordinates":[` + there + `]}]`,
	}
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, ok := replies[r.URL.RequestURI()]
		if !ok {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer agent.Close()
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"catalog datacenters", 0, "dc1\ndc2\n"},
		{"catalog nodes", 0, "Node  ID    Address   DC\na     1111  10.0.0.1  dc1\nb?  "},
		{"catalog nodes -detailed", 0, "a     1111-22  10.0.0.1  dc1                   x=1, y=2\n"},
		{"catalog nodes -service web", 0, "a         10.0.0.1  dc1\n"},
		{"catalog nodes -filter x -near _agent -node-meta a=b", 0, "No nodes match"},
		{"catalog nodes -node-meta a", 1, "key=value"},
		{"catalog services", 0, "consul\nweb\n"},
		{"catalog services -tags", 0, "consul      \nweb         a,b\n"},
		{"catalog services -tags -node a", 0, "web      a,b\n"},
		{"catalog services -node none", 0, "No services match"},
		{"rtt b", 0, "Estimated b <-> a rtt: 11.000 ms (using LAN coordinates)\n"},
		{"rtt -wan b.dc2", 0, "Estimated b.dc2 <-> a.dc1 rtt: 11.000 ms (using WAN coordinates)\n"},
		{"rtt a c", 1, `Could not find a coordinate for node "c"`},
		{"rtt -wan b", 1, "NODE.DATACENTER"},
	} {
		var out strings.Builder
		env := &command.Env{Stdout: &out, Stderr: &out, Getenv: func(key string) string { return map[string]string{"CONSUL_HTTP_ADDR": agent.URL}[key] }}
		if code := command.Dispatch(t.Context(), env, catalogCommands(), strings.Fields(c.args)); code != c.code || !strings.Contains(out.String(), c.want) {
			t.Errorf("%s: exit %d with\n%s\nwant %d with\n%s", c.args, code, &out, c.code, c.want)
		}
	}
}
