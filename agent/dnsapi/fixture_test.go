package dnsapi

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
)

// fixture is a Server on the real catalog handlers.
type fixture struct {
	testing.TB
	*Server
	backend *servertest.Server

	calls, blocked atomic.Int64
	// down fails every call. Blocked ones notice at their next heartbeat.
	down  atomic.Bool
	token atomic.Value
}

func newFixture(t testing.TB, change func(*Options)) *fixture {
	f := &fixture{TB: t, backend: servertest.New(nil)}
	endpoint.RegisterCatalog(f.backend.Dispatcher, endpoint.CatalogOptions{
		Datacenter: "dc1", Datacenters: func() []string { return []string{"dc1", "dc2"} },
	})
	endpoint.RegisterQueries(f.backend.Dispatcher, endpoint.QueryOptions{CatalogOptions: endpoint.CatalogOptions{Datacenter: "dc1"}})
	f.token.Store("")
	o := Options{
		RPC: f, Datacenter: "dc1", AltDomain: "alt.test", AllowStale: true, UDPAnswerLimit: 3, NodeMetaTXT: true,
		Token: func() string { return f.token.Load().(string) },
	}
	if change != nil {
		change(&o)
	}
	f.Server = New(o)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- f.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil || f.blocked.Load() != 0 {
			t.Errorf("Run returned %v and left %d calls", err, f.blocked.Load())
		}
	})
	return f
}

// Call stands in for the network. Datacenter dc2 has the same catalog.
func (f *fixture) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	f.calls.Add(1)
	f.blocked.Add(1)
	defer f.blocked.Add(-1)
	local := *req
	local.Datacenter = strings.TrimPrefix(req.Datacenter, "dc2")
	switch {
	case f.down.Load():
		return nil, rpc.ErrNoLeader
	case req.Token == "revoked":
		return nil, rpc.Errorf(rpc.Denied, "ACL not found")
	}
	return f.backend.Call(ctx, &local)
}

func (f *fixture) register(r model.RegisterRequest) {
	f.Helper()
	if _, err := calls.CatalogRegister.Call(f.Context(), f.backend, rpc.Options{}, r); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) instances(service string, n int) {
	for i := range n {
		f.register(model.RegisterRequest{
			Node: fmt.Sprint(service, i), Address: fmt.Sprintf("10.1.%d.%d", i/256, i%256), Service: &model.NodeService{Service: service, Port: 80},
		})
	}
}

// recorder takes the reply in place of a socket.
type recorder struct {
	dns.ResponseWriter
	remote net.Addr
	wire   []byte
}

func (r *recorder) RemoteAddr() net.Addr { return r.remote }

func (r *recorder) Write(p []byte) (int, error) {
	r.wire = append(r.wire[:0], p...)
	return len(p), nil
}

func overUDP() *recorder { return &recorder{remote: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}} }
func overTCP() *recorder { return &recorder{remote: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}} }

// message builds a question from a text such as "web.service.consul A".
func message(text string) *dns.Msg {
	name, qtype, _ := strings.Cut(text, " ")
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[qtype])
}

func (f *fixture) send(w *recorder, req *dns.Msg) *dns.Msg {
	f.Helper()
	f.serve(f.Context(), w, req)
	reply := new(dns.Msg)
	if err := reply.Unpack(w.wire); err != nil || reply.Id != req.Id || !slices.Equal(reply.Question, req.Question) {
		f.Fatalf("%v: %v\n%v", req.Question, err, reply)
	}
	return reply
}

// brief gives the code and the records: "^" marks authority, and "+" additional ones.
func brief(m *dns.Msg) string {
	parts := []string{dns.RcodeToString[m.Rcode]}
	for i, section := range [][]dns.RR{m.Answer, m.Ns, m.Extra} {
		var lines []string
		for _, rr := range section {
			fields := slices.Delete(strings.Fields(rr.String()), 2, 3)
			if rr.Header().Rrtype == dns.TypeSOA {
				fields = fields[:3]
			}
			lines = append(lines, []string{"", "^", "+"}[i]+strings.Join(fields, " "))
		}
		slices.Sort(lines)
		parts = append(parts, lines...)
	}
	return strings.Join(parts, " | ")
}

func (f *fixture) want(question, reply string) {
	f.Helper()
	if got := brief(f.send(overTCP(), message(question))); got != reply {
		f.Errorf("%s\n got %s\nwant %s", question, got, reply)
	}
}

// upstream starts a recursor on loopback.
func upstream(t *testing.T, handle func(reply *dns.Msg, tcp bool)) string {
	l, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, req *dns.Msg) {
		reply := new(dns.Msg).SetReply(req)
		if handle != nil {
			handle(reply, w.RemoteAddr().Network() == "tcp")
			_ = w.WriteMsg(reply)
		}
	})
	for _, srv := range []*dns.Server{{PacketConn: l.UDP, Handler: handler}, {Listener: l.TCP, Handler: handler}} {
		go func() { _ = runOne(t.Context(), srv) }()
	}
	return l.TCP.Addr().String()
}

const patience = 30 * time.Second
