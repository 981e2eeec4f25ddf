package dnsapi

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	noData   = "NOERROR | ^consul. 0 SOA"
	noName   = "NXDOMAIN | ^consul. 0 SOA"
	servFail = "SERVFAIL"
)

func (f *fixture) populate() {
	check := func(service, status string) *model.HealthCheck {
		return &model.HealthCheck{Name: service, ServiceID: service, Status: status}
	}
	weights := &model.Weights{Passing: 7, Warning: 2}
	for _, r := range []model.RegisterRequest{
		{Node: "n1", Address: "10.0.0.1", TaggedAddresses: map[string]string{"lan_ipv6": "fd00::1", "wan": "192.0.2.1"},
			Service: &model.NodeService{Service: "web", Port: 80, Tags: []string{"V1", "a.b"}, Weights: weights}},
		{Node: "n2.x", Address: "10.0.0.2", Service: &model.NodeService{Service: "web", Port: 81, Address: "10.0.1.2", Weights: weights}, Check: check("web", "warning")},
		{Node: "n3", Address: "10.0.0.3", Service: &model.NodeService{Service: "web", Port: 82}, Check: check("web", "critical")},
		{Node: "s1", Address: "10.0.0.4", Service: &model.NodeService{Service: "consul", Port: 8300}},
		{Node: "meta", Address: "10.0.0.5", NodeMeta: map[string]string{"k": `a\"b`, "rfc1035-x": "plain"}, Service: &model.NodeService{Service: "m", Port: 1}},
		{Node: "odd name", Address: "10.0.0.6", Service: &model.NodeService{Service: "odd", Port: 1}},
		{Node: "host", Address: "db.example.com", Service: &model.NodeService{Service: "ext", Port: 5}},
		{Node: "alias", Address: "s1.node.consul", Service: &model.NodeService{Service: "loop", Port: 5, Address: "loop.service.consul"}},
	} {
		f.register(r)
	}
	query := model.PreparedQuery{Name: "pq", Service: model.ServiceQuery{Service: "web", OnlyPassing: true}, DNS: model.QueryDNS{TTL: "9s"}}
	if _, err := calls.QuerySet.Call(f.Context(), f.backend, rpc.Options{}, query); err != nil {
		f.Fatal(err)
	}
}

func TestNames(t *testing.T) {
	f := newFixture(t, nil)
	f.populate()
	// "@" stands for the name asked.
	const n1SRV = "@ 0 SRV 1 7 80 n1.node.dc1.consul. | +n1.node.dc1.consul. 0 A 10.0.0.1 | +n1.node.dc1.consul. 0 AAAA fd00::1"
	for question, reply := range map[string]string{
		"n1.node.consul A":        "@ 0 A 10.0.0.1",
		"N1.Node.DC1.Consul ANY":  "@ 0 A 10.0.0.1 | @ 0 AAAA fd00::1",
		"n1.node.dc1.dc.consul A": "@ 0 A 10.0.0.1",
		"n1.node.dc2.consul A":    "@ 0 A 10.0.0.1",
		"n2.x.node.alt.test A":    "@ 0 A 10.0.0.2",
		"n2.x.node.consul AAAA":   noData,
		"n1.node.consul SRV":      noData,
		"nope.node.consul A":      noName,
		"nope.node.alt.test MX":   "NXDOMAIN | ^alt.test. 0 SOA",
		"meta.node.consul TXT":    `@ 0 TXT "k=a\\\"b" | @ 0 TXT "plain"`,
		"meta.node.consul A":      `@ 0 A 10.0.0.5 | +@ 0 TXT "k=a\\\"b" | +@ 0 TXT "plain"`,
		"host.node.consul A":      "@ 0 CNAME db.example.com.",
		"alias.node.consul A":     "@ 0 CNAME s1.node.consul. | s1.node.consul. 0 A 10.0.0.4",

		"web.service.consul A":         "@ 0 A 10.0.0.1 | @ 0 A 10.0.1.2",
		"web.service.consul TXT":       noData,
		"web.service.consul SOA":       noData,
		"v1.WEB.service.consul SRV":    n1SRV,
		"a.b.web.service.consul SRV":   n1SRV,
		"_web._v1.service.consul SRV":  n1SRV,
		"_web._v1.consul SRV":          n1SRV,
		"_web._tcp.dc1.consul AAAA":    "@ 0 AAAA fd00::1",
		"v2.web.service.consul A":      noName,
		"web.service.nowhere.consul A": servFail,
		"web.service.alt.test SRV": "@ 0 SRV 1 2 81 0a000102.addr.dc1.alt.test. | @ 0 SRV 1 7 80 n1.node.dc1.alt.test. | " +
			"+0a000102.addr.dc1.alt.test. 0 A 10.0.1.2 | +n1.node.dc1.alt.test. 0 A 10.0.0.1 | +n1.node.dc1.alt.test. 0 AAAA fd00::1",
		"odd.service.consul SRV": "@ 0 SRV 1 1 1 0a000006.addr.dc1.consul. | +0a000006.addr.dc1.consul. 0 A 10.0.0.6",
		"ext.service.consul A":   "@ 0 CNAME db.example.com.",
		"ext.service.consul SRV": "@ 0 SRV 1 1 5 db.example.com.",
		"loop.service.consul A":  "@ 0 CNAME @ | @ 0 CNAME @ | @ 0 CNAME @",

		"pq.query.consul A":          "@ 9 A 10.0.0.1",
		"_pq._tcp.query.consul AAAA": "@ 9 AAAA fd00::1",
		"no.query.consul A":          noName,
		"0A000102.addr.dc9.consul A": "@ 0 A 10.0.1.2",
		"0a000102.addr.consul AAAA":  noData,
		"0a00.addr.consul A":         noName,

		"consul SOA":       "@ 0 SOA | ^@ 0 NS s1.node.dc1.consul. | +s1.node.dc1.consul. 0 A 10.0.0.4",
		"consul NS":        "@ 0 NS s1.node.dc1.consul. | +s1.node.dc1.consul. 0 A 10.0.0.4",
		"ns.consul A":      "@ 0 A 10.0.0.4",
		"consul A":         noData,
		"service.consul A": noData,
		"dc1.consul A":     noData,
		"what.consul A":    noName,
		"consul AXFR":      "NOTIMP",
		"notconsul A":      "REFUSED",

		"1.0.0.10.in-addr.arpa PTR": "@ 0 PTR n1.node.dc1.consul.",
		"2.1.0.10.IN-ADDR.arpa PTR": "@ 0 PTR web.service.dc1.consul.",
		"1.0.0.10.in-addr.arpa A":   "^@ 0 SOA",
		"9.9.9.10.in-addr.arpa PTR": "NXDOMAIN",
	} {
		if strings.Contains(reply, "@") {
			reply = "NOERROR | " + strings.ReplaceAll(reply, "@", strings.Fields(question)[0]+".")
		}
		f.want(question, reply)
	}
}

func TestSettings(t *testing.T) {
	f := newFixture(t, func(o *Options) {
		o.OnlyPassing, o.NodeMetaTXT, o.TranslateWANAddrs, o.NodeTTL, o.SOA.MinTTL = true, false, true, 4*time.Second, 6
		o.ServiceTTL = map[string]time.Duration{"*": time.Second, "o*": 2 * time.Second, "w*": time.Hour, "Web": 3 * time.Second}
		o.AltDomain = "inner.consul"
	})
	f.populate()
	f.want("web.service.consul A", "NOERROR | web.service.consul. 3 A 10.0.0.1")
	f.want("web.service.dc2.consul ANY", "NOERROR | web.service.dc2.consul. 3 A 192.0.2.1")
	f.want("odd.service.inner.consul A", "NOERROR | odd.service.inner.consul. 2 A 10.0.0.6")
	f.want("m.service.consul SRV", "NOERROR | m.service.consul. 1 SRV 1 1 1 meta.node.dc1.consul. | +meta.node.dc1.consul. 1 A 10.0.0.5")
	f.want("meta.node.consul A", "NOERROR | meta.node.consul. 4 A 10.0.0.5")
	f.want("no.node.consul A", "NXDOMAIN | ^consul. 6 SOA")
}

func TestLongMetaIsSplit(t *testing.T) {
	f := newFixture(t, nil)
	f.register(model.RegisterRequest{Node: "n", Address: "10.0.0.1", NodeMeta: map[string]string{"k": strings.Repeat(`\`, 512)}})
	reply := f.send(overTCP(), message("n.node.consul TXT"))
	if len(reply.Answer) != 1 || unescape(strings.Join(reply.Answer[0].(*dns.TXT).Txt, "")) != "k="+strings.Repeat(`\`, 512) {
		t.Errorf("got %v", reply)
	}
	if reply := f.send(overUDP(), message("n.node.consul TXT")); !reply.Truncated {
		t.Errorf("a record that does not fit must set TC: %v", reply)
	}
	if reply := f.send(overUDP(), message("n.node.consul A")); reply.Truncated || len(reply.Answer) != 1 {
		t.Errorf("an optional record must just be left out: %v", reply)
	}
}

func TestRepliesFit(t *testing.T) {
	for _, truncate := range []bool{false, true} {
		f := newFixture(t, func(o *Options) { o.EnableTruncate, o.DisableCompression = truncate, truncate })
		f.instances("big", 100)
		for _, qtype := range []string{"A", "SRV"} {
			for _, size := range []int{0, 100, 513, 1232, 4096, 65535} {
				req, w := message("big.service.consul "+qtype), overUDP()
				if size > 0 {
					req.SetEdns0(uint16(size), false)
				}
				reply := f.send(w, req)
				n, room := len(reply.Answer), min(max(size, 512), maxUDPSize)-len(w.wire)
				glue := len(reply.Extra) - min(size, 1)
				if room < 0 || (size <= 512 && n != 3) || (size > 512 && n < 100 && room > 120) ||
					reply.Truncated != (truncate && n < 100) || (qtype == "SRV" && glue != n) || (reply.IsEdns0() != nil) != (size > 0) {
					t.Errorf("%s in %d bytes: %d answers, %d addresses, %d bytes spare, TC %v", qtype, size, n, glue, room, reply.Truncated)
				}
			}
			if reply := f.send(overTCP(), message("big.service.consul "+qtype)); len(reply.Answer) != 100 || reply.Truncated {
				t.Errorf("%s over TCP: %d answers", qtype, len(reply.Answer))
			}
		}
	}
}

func TestAnswersAreShuffledAndLimited(t *testing.T) {
	for _, n := range []int{5, 40} {
		f := newFixture(t, func(o *Options) { o.ARecordLimit, o.EnableTruncate = 2, true })
		f.instances("web", n)
		first := map[string]bool{}
		for range 2000 {
			reply := f.send(overUDP(), message("web.service.consul A"))
			if len(reply.Answer) != 2 || reply.Truncated || dns.IsDuplicate(reply.Answer[0], reply.Answer[1]) {
				t.Fatalf("got %v", reply)
			}
			first[reply.Answer[0].String()] = true
		}
		if len(first) != n {
			t.Errorf("%d of %d instances came first", len(first), n)
		}
	}
}

func TestEDNS(t *testing.T) {
	f := newFixture(t, nil)
	f.populate()
	for question, scope := range map[string]uint8{"web.service.consul A": 0, "pq.query.consul A": 24} {
		req := message(question).SetEdns0(1232, false)
		req.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.IPv4(10, 0, 0, 0)}}
		if got := f.send(overUDP(), req).IsEdns0().Option[0].(*dns.EDNS0_SUBNET); got.SourceScope != scope {
			t.Errorf("%s: scope %d", question, got.SourceScope)
		}
		if req.IsEdns0().SetVersion(1); f.send(overUDP(), req).Rcode != dns.RcodeBadVers {
			t.Error("EDNS version 1 was accepted")
		}
	}
}

func TestFreshnessAndOutages(t *testing.T) {
	const one = "NOERROR | web.service.consul. 0 A 10.1.0.0"
	for name, tc := range map[string]struct {
		stale       bool
		maxStale    time.Duration
		soon, later string
	}{
		"allow_stale": {true, 0, one, one},
		"max_stale":   {true, 10 * time.Second, one, servFail},
		"leader only": {false, 0, servFail, servFail},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, func(o *Options) { o.AllowStale, o.MaxStale = tc.stale, tc.maxStale })
				f.want("web.service.consul A", noName)
				f.instances("web", 1)
				time.Sleep(time.Minute)
				synctest.Wait()
				before := f.calls.Load()
				if f.want("web.service.consul A", one); (f.calls.Load() == before) != tc.stale {
					t.Errorf("the question cost %d calls", f.calls.Load()-before)
				}
				f.down.Store(true)
				f.want("web.service.consul A", tc.soon)
				time.Sleep(10 * time.Minute)
				f.want("web.service.consul A", tc.later)
				for _, q := range []string{"new.service.consul A", "new.node.consul A", "new.query.consul A", "consul NS", "1.0.0.10.in-addr.arpa PTR"} {
					f.want(q, servFail)
				}
				f.down.Store(false)
				f.want("web.service.consul A", one)
				f.token.Store("revoked")
				f.want("web.service.consul A", servFail)
			})
		})
	}
}

func TestFloodOfMissingNamesIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		for i := range 2 * maxViews {
			f.want(fmt.Sprintf("x%d.service.consul A", i), noName)
		}
		if synctest.Wait(); f.catalog.views.Len() > maxViews/8 || f.blocked.Load() > maxViews/8 {
			t.Errorf("%d views and %d blocked calls", f.catalog.views.Len(), f.blocked.Load())
		}
	})
}
