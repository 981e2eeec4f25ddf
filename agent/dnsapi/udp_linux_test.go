package dnsapi

import (
	"net"
	"testing"

	"github.com/miekg/dns"
)

// The first question for a name goes by the library, and later ones by the reader. A connected socket takes a reply
// only from the address that it asked.
func TestTheReaderAnswersAsTheLibraryDoes(t *testing.T) {
	for _, bind := range []string{"127.0.0.2:0", ":0"} {
		l, err := Listen(bind)
		if err != nil {
			t.Fatal(err)
		}
		f := newFixture(t, func(o *Options) { o.Listeners = []Listener{l} })
		f.instances("web", 1)
		_, port, _ := net.SplitHostPort(l.TCP.Addr().String())
		for _, req := range []*dns.Msg{
			message("Web.service.consul SRV").SetEdns0(1232, true), message("web.service.dc1.consul A"), message("none.node.consul A"),
		} {
			var replies [3]*dns.Msg
			for i := range replies {
				if replies[i], _, err = (&dns.Client{Timeout: patience}).Exchange(req, "127.0.0.2:"+port); err != nil {
					t.Fatal(err)
				}
				// The serial number is the time.
				if replies[i].Ns = nil; replies[i].String() != replies[0].String() {
					t.Errorf("on %s, the first reply is\n%s\nand a later one\n%s", bind, replies[0], replies[i])
				}
			}
			wire, _ := req.Pack()
			if f.current.Load().atHand(wire, new(dns.Msg)) == nil {
				t.Errorf("%s is not answered from memory", req.Question[0].Name)
			}
		}
	}
}
