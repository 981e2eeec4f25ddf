//go:build outside && linux

package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/pki"
)

// scrape is one reading of an agent's metrics.
type scrape struct {
	// types is by a metric's name. values is by a series's name, and sums over its labels.
	types  map[string]string
	values map[string]float64
}

func scrapeOf(n *harness.Node) scrape {
	s := scrape{map[string]string{}, map[string]float64{}}
	for line := range strings.Lines(n.HTTP("GET", "/v1/agent/metrics?format=prometheus", "").Body) {
		switch f := strings.Fields(line); {
		case len(f) == 4 && f[1] == "TYPE":
			s.types[f[2]] = f[3]
		case len(f) > 1 && f[0] != "#":
			name, _, _ := strings.Cut(f[0], "{")
			v, _ := strconv.ParseFloat(f[len(f)-1], 64)
			s.values[name] += v
		}
	}
	return s
}

// exercise makes one or more of each kind of call.
func exercise(n *harness.Node) {
	n.T.Helper()
	send := func(method, path, body string) string {
		r := n.HTTP(method, "/v1/"+path, body)
		if r.Status != 200 {
			n.T.Fatalf("%s %s: %d %s", method, path, r.Status, r.Body)
		}
		var made struct{ ID string }
		_ = json.Unmarshal([]byte(r.Body), &made)
		return made.ID
	}
	for i := range 5 {
		send("PUT", fmt.Sprint("kv/k", i), "v")
		send("GET", fmt.Sprint("kv/k", i), "")
	}
	send("DELETE", "kv/k0", "")
	for range 3 {
		send("PUT", "txn", `[{"KV":{"Verb":"set","Key":"a"}},{"KV":{"Verb":"set","Key":"b"}}]`)
	}
	send("PUT", "txn", `[{"KV":{"Verb":"get","Key":"a"}}]`)
	for _, id := range []string{"web1", "web2"} {
		send("PUT", "catalog/register", `{"Node":"ext","Address":"192.0.2.1","Service":{"ID":"`+id+`","Service":"web"}}`)
	}
	send("PUT", "catalog/deregister", `{"Node":"ext","ServiceID":"web2"}`)
	session := send("PUT", "session/create", `{"TTL":"1m"}`)
	send("PUT", "session/renew/"+session, "")
	query := send("POST", "query", `{"Session":"`+session+`","Service":{"Service":"web"}}`)
	send("GET", "query/"+query+"/execute", "")
	send("PUT", "session/destroy/"+session, "")
	send("GET", "health/service/web", "")
	// The server refuses this one.
	n.HTTP("PUT", "/v1/catalog/register", `{"Node":"nowhere"}`)
	_, _ = dns.Exchange(new(dns.Msg).SetQuestion("web.service.consul.", dns.TypeA), n.Addr(8600))
}

func projectFile(t *testing.T, path string) string {
	data, err := os.ReadFile(filepath.Join(harness.Root(t), path))
	must(t, err)
	return string(data)
}

func TestMetricsHaveConsulsNamesAndMeanings(t *testing.T) {
	t.Parallel()
	const config = `disable_update_check = true
		performance { raft_multiplier = 1 }
		telemetry { prometheus_retention_time = "1h", disable_hostname = true }`
	type pair struct{ server, client *harness.Node }
	c := harness.New(t)
	launch := func(program []string) pair {
		server := c.Server("s1", 1, config)
		p := pair{server, c.Client("c1", []*harness.Node{server}, config, `retry_interval = "200ms"`)}
		p.server.Program, p.client.Program = program, program
		p.server.Launch()
		p.client.Launch()
		return p
	}
	consul, muster := launch([]string{program(t, "consul")}), launch(nil)
	// counts gives by how much the calls raised each figure, on the server and on the client.
	counts := func(p pair) func(name string) [2]float64 {
		waitFor(p.client, "/v1/health/node/c1", "serfHealth")
		waitFor(p.client, "/v1/catalog/node/c1", "lan_ipv4")
		waitFor(p.client, "/v1/catalog/node/s1", "lan_ipv4")
		waitFor(p.server, "/v1/agent/metrics?format=prometheus", "\nconsul_autopilot_healthy 1", "\nconsul_runtime_alloc_bytes ")
		before := [2]scrape{scrapeOf(p.server), scrapeOf(p.client)}
		exercise(p.client)
		after := [2]scrape{scrapeOf(p.server), scrapeOf(p.client)}
		return func(name string) [2]float64 {
			return [2]float64{after[0].values[name] - before[0].values[name], after[1].values[name] - before[1].values[name]}
		}
	}
	want, got := counts(consul), counts(muster)
	for _, name := range []string{
		"kvs_apply_count", "txn_apply_count", "txn_read_count", "catalog_deregister_count", "session_apply_count", "session_renew_count",
		"prepared_query_apply_count", "prepared_query_execute_count", "client_rpc_failed",
	} {
		if name = "consul_" + name; got(name) != want(name) || want(name) == [2]float64{} {
			t.Errorf("%s rose by %v, and in Consul by %v", name, got(name), want(name))
		}
	}
	// Neither takes a call that it refuses for one that it cannot read.
	if name := "consul_rpc_request_error"; got(name) != [2]float64{} || want(name) != got(name) {
		t.Errorf("%s rose by %v, and in Consul by %v", name, got(name), want(name))
	}
	// The agents add calls of their own to these.
	const own = 8
	for name, least := range map[string][2]float64{"catalog_register_count": {3, 0}, "rpc_request": {26, 0}, "rpc_query": {7, 0}, "client_rpc": {0, 26}} {
		for side, rose := range map[string][2]float64{"Consul": want("consul_" + name), "Muster": got("consul_" + name)} {
			for i := range rose {
				if rose[i] < least[i] || rose[i] > least[i]+own {
					t.Errorf("in %s, %s rose by %v, and the calls alone are %v", side, name, rose, least)
				}
			}
		}
	}

	_, lacking, _ := strings.Cut(projectFile(t, "docs/metrics.md"), "\n### What Muster lacks\n")
	lacking, _, _ = strings.Cut(lacking, "\n## ")
	var patterns []string
	for _, row := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(lacking, -1) {
		for _, m := range regexp.MustCompile("`([\\w*]+)`").FindAllStringSubmatch(row, -1) {
			patterns = append(patterns, strings.ReplaceAll(m[1], "*", ".*"))
		}
	}
	listed := regexp.MustCompile(`^(consul_)?(` + strings.Join(patterns, "|") + `)$`)
	// Which of the libraries' other series exist by now is a matter of chance.
	library := regexp.MustCompile(`^consul_(raft|serf|memberlist)_`)
	certain := regexp.MustCompile(`_(apply|commitTime|dispatchLog|index|state_\w+|member_join|gossip|probeNode|udp_\w+)$`)
	for _, nodes := range [][2]*harness.Node{{consul.server, muster.server}, {consul.client, muster.client}} {
		theirs := scrapeOf(nodes[0])
		// A library's series appears with its first value.
		harness.Eventually(t, "Consul's names on "+nodes[0].Name, func() error {
			var wrong []string
			ours := scrapeOf(nodes[1])
			for _, name := range slices.Sorted(maps.Keys(theirs.types)) {
				excused := listed.MatchString(name) || (library.MatchString(name) && !certain.MatchString(name))
				if ours.types[name] != theirs.types[name] && (ours.types[name] != "" || !excused) {
					wrong = append(wrong, fmt.Sprintf("%s (%s, here %q)", name, theirs.types[name], ours.types[name]))
				}
			}
			return harness.Expect(len(wrong) == 0, "export these, or list them in docs/metrics.md:\n%s", strings.Join(wrong, "\n"))
		})
	}
}

func TestStatsdGetsConsulsNames(t *testing.T) {
	t.Parallel()
	host, err := os.Hostname()
	must(t, err)
	for side, binary := range map[string]string{"Consul": program(t, "consul"), "Muster": harness.Binary(t)} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			collector, err := net.ListenPacket("udp", "127.0.0.1:0")
			must(t, err)
			defer collector.Close()
			n := harness.New(t).Server("s1", 1, fmt.Sprintf(`disable_update_check = true
				performance { raft_multiplier = 1 }
				telemetry { statsd_address = %q, prefix_filter = ["-consul.raft", "+consul.raft.apply"] }`, collector.LocalAddr()))
			n.Program = []string{binary}
			n.Launch()
			n.Put("k", "v")
			must(t, collector.SetReadDeadline(time.Now().Add(harness.Patience)))
			missing := map[string]bool{"consul.kvs.apply|ms": true, "consul.client.rpc|c": true, "consul.raft.apply|c": true, "consul." + host + ".autopilot.healthy|g": true}
			for buf := make([]byte, 64<<10); len(missing) > 0; {
				size, _, err := collector.ReadFrom(buf)
				if err != nil {
					t.Fatalf("waiting for %v: %v", missing, err)
				}
				for line := range strings.FieldsSeq(regexp.MustCompile(`:[-\d.]+\|`).ReplaceAllString(string(buf[:size]), "|")) {
					if delete(missing, line); strings.HasPrefix(line, "consul.raft.commitTime") {
						t.Errorf("the filter let %s through", line)
					}
				}
			}
		})
	}
}

func TestEveryQueryOfTheDashboardHasAnAnswer(t *testing.T) {
	t.Parallel()
	ca, err := pki.NewCA(pki.CAOptions{Name: "CA", NotAfter: time.Now().AddDate(1, 0, 0)})
	must(t, err)
	cert, err := ca.Issue(pki.Leaf{Name: "agent", NotAfter: time.Now().AddDate(1, 0, 0)})
	must(t, err)
	c, agent := cluster(t, fmt.Sprintf("tls { https { cert_file = %q, key_file = %q } }", writeFile(t, "cert", "%s", cert.Cert), writeFile(t, "key", "%s", cert.Key)))
	config := writeFile(t, "p.yml", `{global: {scrape_interval: 500ms}, scrape_configs: [{job_name: muster, metrics_path: /v1/agent/metrics,
  static_configs: [{targets: [%q, %q]}]}]}`, agent.Addr(8500), agent.RetryJoin[0]+":8500")
	addr := c.NextIP().String() + ":9090"
	startDaemon(t, nil, program(t, "prometheus"), "--config.file="+config, "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+addr)

	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(projectFile(t, "deploy/grafana/muster.json")), &dashboard))
	var queries []string
	for _, p := range dashboard.Panels {
		for _, target := range p.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(v.Query, `count by ($2) ($1)`))
		}
	}
	if len(queries) < 25 {
		t.Fatalf("found only %q", queries)
	}
	variables := strings.NewReplacer("$job", "muster", "$instance", ".+", "$__rate_interval", "1m")
	for _, query := range queries {
		harness.Eventually(t, query, func() error {
			_, body, err := fetch("GET", "http://"+addr+"/api/v1/query?query="+url.QueryEscape(variables.Replace(query)), "")
			var reply struct {
				Warnings []string
				Data     struct{ Result []struct{ Value [2]any } }
			}
			_ = json.Unmarshal([]byte(body), &reply)
			if len(reply.Warnings) == 0 && slices.ContainsFunc(reply.Data.Result, func(r struct{ Value [2]any }) bool { return r.Value[1] != "NaN" }) {
				return nil
			}
			exercise(agent)
			return harness.Expect(false, "%s %v", body, err)
		})
	}
}
