package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/tlsconf"
)

type lookupFunc func(context.Context) (retryjoin.Result, error)

func (f lookupFunc) Lookup(ctx context.Context) (retryjoin.Result, error) { return f(ctx) }

func sourceOf(t *testing.T, f lookupFunc) *retryjoin.Source {
	source, err := retryjoin.NewRegistry(retryjoin.Spec{Name: "test", New: func(retryjoin.Args) (retryjoin.Provider, error) { return f, nil }}).Parse("provider=test timeout=5m")
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func outline(checks []checklist.Check) string {
	var words []string
	for _, c := range checks {
		words = append(words, c.Name+"="+string(c.Status))
	}
	return strings.NewReplacer("=ok", "", "=not_checked", "?", "=failed", "!").Replace(strings.Join(words, " "))
}

func TestARunIsBoundedInTimeAndWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		many := sourceOf(t, func(context.Context) (r retryjoin.Result, _ error) {
			for i := range 200 {
				r.Addrs = append(r.Addrs, fmt.Sprintf("127.0.1.%d", i+1))
			}
			return r, nil
		})
		hung := sourceOf(t, func(ctx context.Context) (retryjoin.Result, error) {
			<-ctx.Done()
			return retryjoin.Result{}, ctx.Err()
		})
		var dials atomic.Int32
		server, began := netip.MustParseAddrPort("127.0.2.1:8301"), time.Now()
		report := Examine(t.Context(), Agent{LAN: Pool{
			Setting: "retry_join", Port: 8301, Sources: []*retryjoin.Source{many, hung}, Servers: []gossip.Member{{Addr: server}},
			Survey: func(ctx context.Context, _ netip.AddrPort) (s gossip.Survey) {
				dials.Add(1)
				<-ctx.Done()
				s.Fault = fault.New(fault.Timeout, "silent")
				return s
			},
		}})
		if took := time.Since(began); took > sourceWait+peerWait || dials.Load() != maxPeers {
			t.Errorf("it took %s and made %d dials", took, dials.Load())
		}
		for _, want := range []string{"137 addresses past the first 64", "peer " + server.String(), "no answer within 15s"} {
			if !slices.ContainsFunc(report.Checks, func(c checklist.Check) bool { return strings.Contains(fmt.Sprint(c), want) }) {
				t.Errorf("no check has %q", want)
			}
		}
	})
}

func TestWhatFollowsAFailureIsNotChecked(t *testing.T) {
	server, client := gossip.Member{Name: "s1", Server: true}, gossip.Member{Name: "c1"}
	for _, tc := range []struct {
		who    gossip.Member
		code   fault.Code
		former bool
		want   string
	}{
		{client, "", false, "tcp key datacenter cluster identity udp"},
		{server, "", false, "tcp key datacenter cluster identity udp rpc tls"},
		{gossip.Member{}, fault.Timeout, false, "tcp! key? datacenter? cluster? identity? udp? rpc? tls?"},
		{gossip.Member{}, fault.OtherCluster, false, "tcp! key? datacenter? cluster? identity? udp? rpc? tls?"},
		{gossip.Member{}, fault.KeyMismatch, false, "tcp key! datacenter? cluster? identity? udp? rpc? tls?"},
		{server, fault.OtherCluster, false, "tcp key datacenter cluster! identity? udp rpc? tls?"},
		{client, fault.IDConflict, false, "tcp key datacenter cluster identity! udp"},
		{gossip.Member{}, fault.Refused, true, "tcp=warning"},
	} {
		p := peer{former: tc.former, pinged: true}
		if p.Peer, p.UDP = tc.who, true; tc.code != "" {
			p.Fault = fault.New(tc.code, "facts")
		}
		if got := outline(Agent{}.peerChecks(Pool{}, p)); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.code, got, tc.want)
		}
	}
}

func TestCertificates(t *testing.T) {
	now := time.Now()
	cert := func(file string, ca bool, from, to int) tlsconf.Certificate {
		return tlsconf.Certificate{File: file, CA: ca, NotBefore: now.AddDate(0, 0, from), NotAfter: now.AddDate(0, 0, to)}
	}
	for name, tc := range map[string]struct {
		certs []tlsconf.Certificate
		want  string
	}{
		"one file with two uses": {[]tlsconf.Certificate{cert("f", false, -1, 31), cert("f", false, -1, 31)}, "certificate"},
		"soon":                   {[]tlsconf.Certificate{cert("f", false, -1, 29)}, "certificate=warning"},
		"soon, but it renews":    {[]tlsconf.Certificate{cert("", false, -1, 2)}, "certificate"},
		"not yet":                {[]tlsconf.Certificate{cert("f", false, 1, 99)}, "certificate!"},
		"the only CA expired":    {[]tlsconf.Certificate{cert("f", true, -9, -1)}, "certificate!"},
		"an old CA in a bundle":  {[]tlsconf.Certificate{cert("f", true, -9, -1), cert("f", true, -1, 99)}, "certificate=warning certificate"},
	} {
		if got := outline(certificates(tc.certs, now)); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestALoopbackAddressCannotServeOtherHosts(t *testing.T) {
	self := gossip.Member{Addr: netip.MustParseAddrPort("127.0.0.1:8301")}
	if c := advertised(self, []peer{{addr: netip.MustParseAddrPort("192.0.2.1:8301")}}); c.Status != checklist.Failed {
		t.Errorf("got %+v", c)
	}
}

func TestAPeersWordsCannotForgeALine(t *testing.T) {
	var report checklist.Report
	report.Add(about("peer \x1b[2J", failed("tcp", fault.New(fault.WrongPort, "no\n  ok  quorum").Fix("do\rthis")))...)
	var out strings.Builder
	if err := report.Print(&out); err != nil || strings.Count(out.String(), "\n") != 5 || strings.ContainsAny(out.String(), "\x1b\r") || report.Problems != 1 {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
