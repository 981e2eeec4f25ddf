//go:build outside && linux

package compat

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the differential test's first seed")
	seeds     = flag.Uint64("seeds", 3, "how many seeds it runs")
	steps     = flag.Int("steps", 800, "calls for each seed")
)

func TestRandomCallsGetConsulsReplies(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			consul, muster := startPair(t)
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
			var writes []string
			statuses, failures := map[int]int{}, 0
			for step := range *steps {
				c := g.next()
				began := time.Now()
				want, got := consul.send(c), muster.send(c)
				if time.Since(began) > time.Second && strings.HasPrefix(c.path, "/v1/agent/") {
					awaitSync(t, consul, muster)
				}
				statuses[want.status]++
				if c.method != http.MethodGet && c.method != methodDNS && want.status == http.StatusOK {
					writes = append(writes, c.String())
				}
				if reconcile(c, &want, &got); want.String() == got.String() {
					continue
				}
				t.Errorf("step %d: %v\n%s", step, c, contrast(want.String(), got.String()))
				// After a write that differs, the states do too, and nothing more can be learnt.
				if failures++; failures == 5 || c.method != http.MethodGet && c.method != methodDNS && want.status != got.status {
					t.Fatalf("the last writes:\n%s", strings.Join(writes[max(0, len(writes)-10):], "\n"))
				}
			}
			if statuses[http.StatusOK] < *steps/2 {
				t.Errorf("too few calls succeeded to show anything: %v", statuses)
			}
		})
	}
}

// awaitSync is for a machine so busy that Muster's agent answered a write before the catalog had it.
func awaitSync(t *testing.T, consul, muster *side) {
	for _, c := range []call{get("/v1/catalog/node/s1"), get("/v1/health/node/s1")} {
		harness.Eventually(t, "the agents' entries", func() error {
			want, got := consul.send(c), muster.send(c)
			if reconcile(c, &want, &got); want.String() != got.String() {
				return errors.New(contrast(want.String(), got.String()))
			}
			return nil
		})
	}
}

// contrast shows both texts around the first place where they differ.
func contrast(consul, muster string) string {
	at := 0
	for at < min(len(consul), len(muster)) && consul[at] == muster[at] {
		at++
	}
	from := max(0, at-150)
	return fmt.Sprintf("Consul: %.400s\nMuster: %.400s", consul[from:], muster[from:])
}

// methodDNS marks a question, whose path is the name and whose body is the type.
const methodDNS = "DNS"

// call is a request in which <session1> stands for an ID that a side made, and <index PATH> for the ModifyIndex at PATH.
type call struct {
	method, path, body string
	// names is the stand-in for the ID that the call creates.
	names string
}

func (c call) String() string { return fmt.Sprintf("%s %s %.600s", c.method, c.path, c.body) }

// reply is an answer without what must differ between two clusters.
type reply struct {
	status  int
	headers map[string]string
	// body is decoded JSON, or else a string.
	body any
}

func (r reply) String() string { return fmt.Sprint(r.status, " ", r.headers, " ", encode(r.body)) }

func encode(v any) string {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(v)
	return strings.TrimSpace(b.String())
}

// side is a lone server of either kind.
type side struct {
	*harness.Node
	client *http.Client
	ids    map[string]string
}

func startPair(t *testing.T) (consul, muster *side) {
	const config = `node_id = "11111111-1111-1111-1111-111111111111"
		disable_update_check = true
		log_level = "warn"
		check_update_interval = "0s"
		performance { raft_multiplier = 1 }
		dns_config { allow_stale = false }`
	c := harness.New(t)
	start := func(program []string) *side {
		s := &side{Node: c.Server("s1", 1, config), client: &http.Client{Transport: &http.Transport{}, Timeout: harness.Patience}, ids: map[string]string{}}
		s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		s.Program = program
		s.Launch()
		return s
	}
	consul, muster = start([]string{program(t, "consul")}), start(nil)
	for _, s := range []*side{consul, muster} {
		// The leader writes the check, and the agent's first sync the tagged addresses.
		waitFor(s.Node, "/v1/health/service/consul", "serfHealth", "lan_ipv4")
	}
	return consul, muster
}

// waitFor waits until the reply to a GET holds every part.
func waitFor(n *harness.Node, path string, parts ...string) {
	n.T.Helper()
	waitForURL(n.T, "http://"+n.Addr(8500)+path, parts...)
}

func waitForURL(t testing.TB, url string, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(parts, " at ", url), func() error {
		_, body, err := fetch(http.MethodGet, url, "")
		if err == nil && slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) }) {
			return fmt.Errorf("it has %.2000s", body)
		}
		return err
	})
}

// fetch sends a request, with headers given as names and values in turn.
func fetch(method, url, body string, headers ...string) (status int, text string, err error) {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	req.Host, req.Close = req.Header.Get("Host"), true
	resp, err := (&http.Client{Timeout: harness.Patience}).Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

var (
	standIn     = regexp.MustCompile(`<(session\d+|query\d+|index [^>]+)>`)
	modifyIndex = regexp.MustCompile(`"ModifyIndex":(\d+)`)
)

func (s *side) fill(text string) string {
	return standIn.ReplaceAllStringFunc(text, func(name string) string {
		if path, ok := strings.CutPrefix(strings.Trim(name, "<>"), "index "); ok {
			if m := modifyIndex.FindStringSubmatch(s.HTTP(http.MethodGet, path, "").Body); m != nil {
				return m[1]
			}
			return "0"
		}
		if id := s.ids[name]; id != "" {
			return id
		}
		return "00000000-0000-0000-0000-00000000dead"
	})
}

func (s *side) send(c call) reply {
	if c.method == methodDNS {
		return s.ask(c.path, dns.StringToType[c.body])
	}
	req, err := http.NewRequest(c.method, "http://"+s.Addr(8500)+s.fill(c.path), strings.NewReader(s.fill(c.body)))
	must(s.T, err)
	resp, err := s.client.Do(req)
	must(s.T, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(s.T, err)
	if c.names != "" && resp.StatusCode == http.StatusOK {
		var created struct{ ID string }
		must(s.T, json.Unmarshal(data, &created))
		s.ids[c.names] = created.ID
	}
	text := strings.ReplaceAll(string(data), s.IP.String(), "<self>")
	for name, id := range s.ids {
		text = strings.ReplaceAll(text, id, name)
	}
	r := reply{status: resp.StatusCode, body: text, headers: map[string]string{}}
	for _, name := range []string{"X-Consul-Knownleader", "X-Consul-Effective-Consistency", "X-Consul-Reason"} {
		if value := resp.Header.Get(name); value != "" {
			r.headers[name] = value
		}
	}
	for _, name := range []string{"X-Consul-Index", "X-Consul-Lastcontact", "X-Consul-Contenthash"} {
		if resp.Header.Get(name) != "" {
			r.headers[name] = "set"
		}
	}
	if resp.Header.Get("Content-Type") == "application/json" && text != "" {
		d := json.NewDecoder(strings.NewReader(text))
		d.UseNumber()
		must(s.T, d.Decode(&r.body))
		r.headers["Content-Type"] = "json"
		hideIndexes(r.body)
	}
	return r
}

// hideIndexes leaves of indexes and hashes only that they are there.
func hideIndexes(body any) {
	objects(body, func(o map[string]any) {
		// What remains of a key's indexes is whether it has changed since it was made.
		if _, isKey := o["LockIndex"]; isKey {
			o["Changed"] = o["CreateIndex"] != o["ModifyIndex"]
		}
		for _, name := range []string{"CreateIndex", "ModifyIndex", "ContentHash"} {
			if _, ok := o[name]; ok {
				o[name] = "set"
			}
		}
	})
}

// sortUnordered sorts the lists whose order Consul leaves to chance.
func sortUnordered(c call, body any) {
	switch {
	case strings.Contains(c.path, "/execute"):
		objects(body, func(o map[string]any) { sortList(o["Nodes"]) })
	case strings.HasPrefix(c.path, "/v1/health/service/") && strings.Contains(c.path, "passing"):
		sortList(body)
	case strings.HasPrefix(c.path, "/v1/catalog/node-services/"):
		objects(body, func(o map[string]any) { sortList(o["Services"]) })
	case strings.HasPrefix(c.path, "/v1/session/"), c.path == "/v1/query", strings.HasPrefix(c.path, "/v1/agent/health/"):
		objects(body, func(o map[string]any) { sortList(o["Checks"]) })
		sortList(body)
	}
}

// objects visits every object in decoded JSON, the innermost first.
func objects(v any, visit func(map[string]any)) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			objects(item, visit)
		}
	case map[string]any:
		for _, item := range v {
			objects(item, visit)
		}
		visit(v)
	}
}

func sortList(v any) {
	list, _ := v.([]any)
	slices.SortFunc(list, func(a, b any) int { return strings.Compare(encode(a), encode(b)) })
}

// ask puts a question over TCP, where no answer is left out. The reply's status is 200 plus the rcode.
func (s *side) ask(name string, qtype uint16) reply {
	client := dns.Client{Net: "tcp", Timeout: harness.Patience}
	m, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, qtype), s.Addr(8600))
	must(s.T, err)
	records := []any{}
	for _, rr := range m.Answer {
		records = append(records, strings.ReplaceAll(rr.String(), s.IP.String(), "<self>"))
	}
	sortList(records)
	return reply{status: http.StatusOK + m.Rcode, body: records}
}
