package dnsapi

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

// A resolver that minimises names asks for each ancestor first, and a strict one stops at NXDOMAIN.
func TestNoAncestorOfANameIsDenied(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.AltDomain = "a.b.c.consul" })
	f.populate()
	var names []string
	for _, dc := range []string{"", ".dc1", ".DC2", ".dc1.dc", ".dc2.dc"} {
		for _, front := range []string{"n1.node", "v1.web.service", "_web._tcp.service", "_web._v1.service", "pq.query", "_pq._tcp.query", "0a000001.addr"} {
			names = append(names, front+dc)
		}
	}
	for _, name := range append(names, "_web._tcp", "_web._v1.dc1", "_web._tcp.dc2", "n1.node.a.b.c") {
		if reply := f.send(overTCP(), message(name+".consul A")); len(reply.Answer) == 0 {
			t.Errorf("%s: %s", name, brief(reply))
		}
		for name != "" {
			_, name, _ = strings.Cut(name, ".")
			for _, qtype := range []string{"A", "NS"} {
				if reply := f.send(overTCP(), message(strings.TrimPrefix(name+".consul ", ".")+qtype)); reply.Rcode != dns.RcodeSuccess {
					t.Errorf("%s.consul %s: %s", name, qtype, brief(reply))
				}
			}
		}
	}
	f.want("_tcp.service.consul SRV", noData)
	f.want("dc2.consul A", noData)
	// musl gives up its search list at a name that exists.
	for _, name := range []string{"dc3", "dc3.dc", "_tcp.dc3", "web.dc2", "_no._tcp.service", "_tcp.node", "x.c"} {
		f.want(name+".consul A", noName)
	}
}

func TestDatacenterNamesCostOneCallAndOutlastAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		for i := range 100 {
			f.want(fmt.Sprintf("x%d.consul A", i), noName)
		}
		if f.calls.Load() > 1 {
			t.Errorf("%d calls", f.calls.Load())
		}
		f.down.Store(true)
		time.Sleep(time.Minute)
		f.want("dc1.consul A", noData)
		f.want("dc2.consul A", noData)
		f.want("dc3.consul A", servFail)
	})
}

func TestTheDOBitIsCopied(t *testing.T) {
	f := newFixture(t, nil)
	f.populate()
	for _, question := range []string{"web.service.consul A", "no.node.consul A", "example.com A"} {
		for _, do := range []bool{true, false} {
			if got := f.send(overUDP(), message(question).SetEdns0(1232, do)).IsEdns0().Do(); got != do {
				t.Errorf("%s: DO is %v, and was %v", question, got, do)
			}
		}
	}
}
