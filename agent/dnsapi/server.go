package dnsapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/muster/agent/internal/telemetry"
)

const (
	// maxQuestionSize is the largest datagram that is read.
	maxQuestionSize = 4096
	maxTCPConns     = 1024
	maxUDPReaders   = 4
	tcpWriteTimeout = 5 * time.Second
	// udpBuffer rides out a burst. The system may grant less.
	udpBuffer = 1 << 20
)

// Listener is the two sockets of one address.
type Listener struct {
	UDP net.PacketConn
	TCP net.Listener
}

// Listen binds host:port for UDP and TCP. Port 0 picks one that is free for both.
func Listen(addr string) (Listener, error) {
	_, port, _ := net.SplitHostPort(addr)
	for attempt := 0; ; attempt++ {
		tcp, err := net.Listen("tcp", addr)
		if err != nil {
			return Listener{}, err
		}
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		if err == nil {
			_ = udp.(*net.UDPConn).SetReadBuffer(udpBuffer)
			return Listener{UDP: udp, TCP: tcp}, nil
		}
		if _ = tcp.Close(); port != "0" || attempt == 20 {
			return Listener{}, err
		}
	}
}

// Close closes both sockets.
func (l Listener) Close() error { return errors.Join(l.UDP.Close(), l.TCP.Close()) }

// Server is the DNS interface of an agent.
type Server struct {
	// first supplies the options that Reload cannot change.
	first      Options
	current    atomic.Pointer[responder]
	catalog    *catalog
	buffers    sync.Pool
	complaints rate.Sometimes
	queries    telemetry.Counter
	duration   telemetry.Histogram
}

// New returns a Server that answers nothing until it is run.
func New(opts Options) *Server {
	s := &Server{first: opts.withDefaults(), complaints: rate.Sometimes{Interval: 10 * time.Second}}
	s.catalog = newCatalog(&s.first)
	s.current.Store(&responder{recursors: &recursors{pending: make(slots, maxPending)}})
	s.Reload(opts)
	s.buffers.New = func() any { return new([maxQuestionSize]byte) }
	s.queries = opts.Metrics.Counter("dns.queries", "DNS questions answered.", "kind", "rcode")
	s.duration = opts.Metrics.Histogram("dns.query_duration", "Time to answer a DNS question.", "kind")
	opts.Metrics.Gauge("dns.views", "Names whose records are kept fresh in memory.", func() float64 { return float64(s.catalog.views.Len()) })
	return s
}

// Run serves until ctx ends, when it returns nil, or until a socket fails. Call it once.
func (s *Server) Run(ctx context.Context) error {
	defer s.catalog.views.Close()
	g, ctx := errgroup.WithContext(ctx)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, req *dns.Msg) { s.serve(ctx, w, req) })
	for _, l := range s.first.Listeners {
		defer l.Close()
		for range min(max(runtime.GOMAXPROCS(0)/2, 1), maxUDPReaders) {
			g.Go(func() error {
				return runOne(ctx, &dns.Server{
					PacketConn: l.UDP, Handler: handler, UDPSize: maxQuestionSize, ReadTimeout: time.Hour,
					DecorateReader: func(r dns.Reader) dns.Reader {
						return &udpReader{PacketConnReader: r.(dns.PacketConnReader), ctx: ctx, server: s}
					},
				})
			})
		}
		g.Go(func() error {
			return runOne(ctx, &dns.Server{
				Listener: deadlineListener{netutil.LimitListener(l.TCP, maxTCPConns)}, Handler: handler, MaxTCPQueries: -1,
			})
		})
	}
	<-ctx.Done()
	return g.Wait()
}

func runOne(ctx context.Context, srv *dns.Server) error {
	// A server cannot be shut down before it has started.
	srv.NotifyStartedFunc = func() { context.AfterFunc(ctx, func() { _ = srv.Shutdown() }) }
	if err := srv.ActivateAndServe(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serving DNS: %w", err)
	}
	return nil
}

// deadlineListener stops a client that never reads from holding its connection for ever.
type deadlineListener struct{ net.Listener }

func (l deadlineListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return deadlineConn{conn}, nil
}

type deadlineConn struct{ net.Conn }

func (c deadlineConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(tcpWriteTimeout))
	return c.Conn.Write(p)
}
