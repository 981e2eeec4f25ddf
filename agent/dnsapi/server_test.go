package dnsapi

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func listening(t testing.TB) (f *fixture, addr string) {
	l, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return newFixture(t, func(o *Options) { o.Listeners = []Listener{l} }), l.TCP.Addr().String()
}

func TestSocketsSurviveNonsense(t *testing.T) {
	f, addr := listening(t)
	f.instances("web", 5)
	for network, answers := range map[string]int{"udp": 3, "tcp": 5} {
		for _, junk := range []string{"x", "GET / HTTP/1.1\r\n\r\n", "\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00", strings.Repeat("\x01", 8000)} {
			conn, err := net.Dial(network, addr)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = conn.Write([]byte(junk))
			_ = conn.Close()
		}
		reply, _, err := (&dns.Client{Net: network, Timeout: patience}).Exchange(message("web.service.consul A"), addr)
		if err != nil || len(reply.Answer) != answers || !reply.Authoritative {
			t.Errorf("%s: %v, %v", network, reply, err)
		}
	}
}

// public answers "many" only over TCP, knows no reverse names, and gives one address for the rest.
func public(reply *dns.Msg, tcp bool) {
	name, n := reply.Question[0].Name, 1
	switch {
	case strings.HasSuffix(name, ".arpa."):
		reply.Rcode, n = dns.RcodeNameError, 0
	case name == "many." && tcp:
		n = 100
	case name == "many.":
		reply.Truncated, n = true, 0
	}
	for i := range n {
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header(name, dns.TypeA, 5), A: net.IPv4(192, 0, 2, byte(i))})
	}
}

func TestRecursors(t *testing.T) {
	refusing := upstream(t, func(reply *dns.Msg, _ bool) { reply.Rcode = dns.RcodeRefused })
	f := newFixture(t, func(o *Options) { o.Recursors, o.RecursorTimeout = []string{refusing, upstream(t, public)}, patience })
	f.populate()
	f.want("Example.com A", "NOERROR | Example.com. 5 A 192.0.2.0")
	f.want("ext.service.consul A", "NOERROR | db.example.com. 5 A 192.0.2.0 | ext.service.consul. 0 CNAME db.example.com.")
	f.want("ext.service.consul SRV", "NOERROR | ext.service.consul. 0 SRV 1 1 5 db.example.com. | +db.example.com. 5 A 192.0.2.0")
	f.want("9.9.9.10.in-addr.arpa PTR", "NXDOMAIN")
	if reply := f.send(overUDP(), message("many A").SetEdns0(4096, false)); len(reply.Answer) != 100 || reply.Truncated {
		t.Errorf("with EDNS: %d answers", len(reply.Answer))
	}
	if w := overUDP(); !f.send(w, message("many A")).Truncated || len(w.wire) > 512 {
		t.Errorf("without EDNS: %d bytes", len(w.wire))
	}
	f.down.Store(true)
	f.want("8.9.9.10.in-addr.arpa PTR", servFail)
	f.want("example.com A", "NOERROR | example.com. 5 A 192.0.2.0")
}

func TestSilentRecursorGoesLast(t *testing.T) {
	silent := upstream(t, nil)
	f := newFixture(t, func(o *Options) { o.Recursors, o.RecursorTimeout = []string{silent}, 20*time.Millisecond })
	f.want("example.com A", servFail)
	f.reload(func(o *Options) { o.Recursors, o.RecursorTimeout = []string{silent, upstream(t, public)}, patience })
	if f.current.Load().recursors.inOrder()[0].addr == silent {
		t.Error("the silent recursor is still first")
	}
	f.want("example.com A", "NOERROR | example.com. 5 A 192.0.2.0")
}

func BenchmarkServiceA(b *testing.B) {
	for _, size := range []uint16{512, 1232} {
		b.Run(fmt.Sprint("edns", size), func(b *testing.B) {
			f := newFixture(b, nil)
			f.instances("web", 20)
			w, req := overUDP(), message("web.service.consul A").SetEdns0(size, false)
			b.ReportAllocs()
			for b.Loop() {
				f.serve(b.Context(), w, req)
			}
		})
	}
}

// BenchmarkServiceAOverUDP includes the sockets, and the askers' own work.
func BenchmarkServiceAOverUDP(b *testing.B) {
	f, addr := listening(b)
	f.instances("web", 20)
	wire, _ := message("web.service.consul A").SetEdns0(1232, false).Pack()
	b.SetParallelism(16)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		conn, err := net.Dial("udp", addr)
		if err != nil {
			b.Error(err)
			return
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(patience))
		for buf := make([]byte, 1232); pb.Next(); {
			_, _ = conn.Write(wire)
			if _, err := conn.Read(buf); err != nil || buf[7] != 20 {
				b.Errorf("%d answers, %v", buf[7], err)
				return
			}
		}
	})
}
