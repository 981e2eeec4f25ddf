package dnsapi

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func TestParseName(t *testing.T) {
	for name, want := range map[string]subject{
		"service.service":      {formService, "", "service", ""},
		"node.service.dc2":     {formService, "dc2", "node", ""},
		"_a._b._c.service":     {formService, "", "_c", "_a._b"},
		`t.a\.b.service`:       {formService, "", "a.b", "t"},
		`odd\ name\033.node`:   {formNode, "", "odd name!", ""},
		`a\\.node`:             {formNode, "", `a\`, ""},
		`a\.node`:              {formDatacenter, "a.node", "", ""},
		"_a._b.node":           {formNode, "", "_a._b", ""},
		"geo.db.query.dc2.dc":  {formQuery, "dc2", "geo.db", ""},
		"web.service.dc":       {formService, "dc", "web", ""},
		"web.service.a.b.c.dc": {},
	} {
		if got := parseName(name, "dc1"); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestParseReverse(t *testing.T) {
	for _, text := range []string{"10.0.0.1", "fd00::2"} {
		name, _ := dns.ReverseAddr(text)
		if got, ok := parseReverse(name); !ok || got != netip.MustParseAddr(text) {
			t.Errorf("%s: got %v", name, got)
		}
		if got, ok := parseReverse(name[2:]); ok {
			t.Errorf("%s: got %v", name[2:], got)
		}
	}
}

// FuzzName checks the parser against the library's reading of labels, and that every name gets a sound reply.
func FuzzName(f *testing.F) {
	for _, seed := range []string{"v1.web.service.dc1.consul.", `a\.b\\.node.consul.`, "_web._tcp.consul.", "0a000001.addr.alt.test.", "pq.query.consul.", "1.0.0.10.in-addr.arpa."} {
		f.Add(seed, dns.TypeSRV)
	}
	s := newFixture(f, nil)
	s.populate()
	f.Fuzz(func(t *testing.T, text string, qtype uint16) {
		parseName(text, "dc1")
		parseReverse(text)
		// Only names that have been on the wire reach the server.
		var req dns.Msg
		wire, err := new(dns.Msg).SetQuestion(text, qtype).Pack()
		if err != nil || req.Unpack(wire) != nil {
			return
		}
		name := strings.ToLower(req.Question[0].Name)
		labels := dns.SplitDomainName(name)
		relative, ok := within(name, "consul.")
		if ok != (len(labels) > 0 && labels[len(labels)-1] == "consul") {
			t.Fatalf("%q in the zone: %v", name, ok)
		}
		if _, last := cutLastLabel(relative); ok && len(labels) > 1 && last != labels[len(labels)-2] {
			t.Fatalf("%q ends in %q", relative, last)
		}
		w := overUDP()
		s.serve(t.Context(), w, &req)
		if err := new(dns.Msg).Unpack(w.wire); err != nil || len(w.wire) > dns.MinMsgSize {
			t.Fatalf("%q: %d bytes, %v", name, len(w.wire), err)
		}
	})
}
