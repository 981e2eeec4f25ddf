package httpguard

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/pki"
)

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// request builds "METHOD host/path" as if it had arrived at local. It is never sent.
func request(local, line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	ctx := context.WithValue(context.Background(), http.LocalAddrContextKey, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(local)))
	r := httptest.NewRequestWithContext(ctx, method, "http://"+target, nil)
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func send(g *Guard, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	g.Wrap(nothing).ServeHTTP(w, r)
	return w
}

const loopback, lan = "127.0.0.1:8500", "10.0.0.5:8500"

func TestBrowserGuard(t *testing.T) {
	const firefox = "User-Agent: Mozilla/5.0 Firefox/140.0"
	listed := Options{AllowedHosts: []string{"ui.example.com"}, AllowedOrigins: []string{"https://app.example.com"}}
	for name, tc := range map[string]struct {
		opts    Options
		request *http.Request
		allowed bool
	}{
		"curl by any name":        {listed, request(loopback, "PUT x.example:8500/"), true},
		"PowerShell by any name":  {listed, request(loopback, "PUT x.example:8500/", "User-Agent: Mozilla/5.0 WindowsPowerShell/5.1"), true},
		"UI on localhost":         {Options{}, request(loopback, "PUT localhost:8500/", "Origin: http://localhost:8500", "Sec-Fetch-Site: same-origin"), true},
		"UI by address":           {listed, request(loopback, "PUT [::1]:8500/", "Origin: http://[::1]:8500"), true},
		"UI by a name":            {Options{}, request(lan, "PUT ui.example.com:8500/", "Origin: http://ui.example.com:8500"), true},
		"UI by a cluster name":    {listed, request(loopback, "GET consul.service.consul:8500/", firefox), true},
		"UI by a listed name":     {listed, request(loopback, "PUT UI.example.com:8500/", "Origin: http://ui.example.com:8500"), true},
		"proxy that keeps Host":   {Options{}, request(loopback, "PUT ui.example.com/", "Origin: http://ui.example.com"), true},
		"proxy that forwards it":  {Options{}, request(loopback, "PUT 127.0.0.1:8500/", "Origin: http://ui.example.com", "X-Forwarded-Host: ui.example.com"), true},
		"HTTPS proxy":             {Options{}, request(loopback, "PUT 127.0.0.1:8500/", "Origin: https://ui.example.com", "Sec-Fetch-Site: same-origin"), true},
		"link from another site":  {Options{}, request(loopback, "GET localhost:8500/ui/", firefox, "Sec-Fetch-Site: cross-site"), true},
		"listed origin":           {listed, request(loopback, "PUT localhost:8500/", "Origin: https://app.example.com", "Sec-Fetch-Site: cross-site"), true},
		"form on another site":    {Options{}, request(loopback, "POST localhost:8500/", "Origin: https://x.example", "Sec-Fetch-Site: cross-site"), false},
		"page on another port":    {Options{}, request(loopback, "PUT localhost:8500/", "Origin: http://localhost:3000", "Sec-Fetch-Site: same-site"), false},
		"no fetch metadata":       {Options{}, request(lan, "POST 10.0.0.5:8500/", "Origin: http://x.example"), false},
		"sandboxed frame":         {Options{}, request(lan, "POST 10.0.0.5:8500/", "Origin: null"), false},
		"rebound write":           {Options{}, request(loopback, "PUT x.example:8500/", "Origin: http://x.example:8500", "X-Forwarded-For: 10.0.0.1"), false},
		"rebound read":            {Options{}, request(loopback, "GET x.example.:8500/", firefox), false},
		"rebound with a list":     {listed, request(lan, "PUT x.example:8500/", "Origin: http://x.example:8500"), false},
		"wildcard is not a grant": {Options{ResponseHeaders: http.Header{"Access-Control-Allow-Origin": {"*"}}}, request(lan, "PUT a/", "Origin: http://x.example"), false},
	} {
		if w := send(New(tc.opts), tc.request); (w.Code == http.StatusOK) != tc.allowed {
			t.Errorf("%s: %d %s", name, w.Code, w.Body)
		}
	}
	for origin, want := range map[string]string{"https://app.example.com": "https://app.example.com", "https://x.example": ""} {
		w := send(New(listed), request(loopback, "OPTIONS localhost:8500/", "Origin: "+origin, "Access-Control-Request-Method: PUT"))
		if got := w.Header().Get("Access-Control-Allow-Origin"); got != want {
			t.Errorf("preflight from %s allows %q", origin, got)
		}
	}
}

func TestHTTPConfig(t *testing.T) {
	g := New(Options{
		BlockEndpoints: []string{"/v1/acl"}, AllowWriteFrom: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		ResponseHeaders: http.Header{"x-team": {"blue"}},
	})
	for _, tc := range []struct {
		line, from string
		want       int
	}{
		{"GET a/v1/%61cl/tokens", "10.0.0.1:1", 403}, {"GET a/v1/kv/x", "192.0.2.1:1", 200},
		{"PUT a/v1/kv/x", "192.0.2.1:1", 403}, {"PUT a/v1/kv/x", "[::ffff:10.0.0.1]:1", 200},
	} {
		r := request(lan, tc.line)
		r.RemoteAddr = tc.from
		if w := send(g, r); w.Code != tc.want || w.Header().Get("X-Team") != "blue" {
			t.Errorf("%+v: %d %v", tc, w.Code, w.Header())
		}
	}
}

func TestRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(Options{Rates: Rates{Mode: "enforcing", WriteRate: 5}})
		passes := func(method string, want int) {
			t.Helper()
			got := 0
			for range 20 {
				if send(g, request(lan, method+" a/")).Code != http.StatusTooManyRequests {
					got++
				}
			}
			if got != want {
				t.Errorf("%d of 20 %ss passed, want %d", got, method, want)
			}
		}
		passes("PUT", 5)
		passes("GET", 20)
		time.Sleep(time.Second)
		passes("PUT", 5)
		g.SetRates(Rates{Mode: "permissive", WriteRate: 5})
		passes("PUT", 20)
	})
}

func ordinary() (http.Handler, http.ResponseWriter, *http.Request) {
	g := New(Options{
		BlockEndpoints: []string{"/v1/acl"}, AllowWriteFrom: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")},
		ResponseHeaders: http.Header{"X-Team": {"blue"}}, Rates: Rates{Mode: "enforcing", WriteRate: 1e9},
	})
	return g.Wrap(nothing), httptest.NewRecorder(), request(loopback, "PUT localhost:8500/v1/kv/x", "User-Agent: curl/8")
}

func TestOrdinaryRequestsAllocateNothing(t *testing.T) {
	h, w, r := ordinary()
	if n := testing.AllocsPerRun(100, func() { h.ServeHTTP(w, r) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkWrap(b *testing.B) {
	h, w, r := ordinary()
	b.ReportAllocs()
	for b.Loop() {
		h.ServeHTTP(w, r)
	}
}

func serve(t *testing.T, o Options, config *tls.Config) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := New(o)
	server := g.Server(nothing)
	go func() { _ = server.Serve(g.Listener(l, config)) }()
	t.Cleanup(func() { server.Close() })
	return l.Addr().String()
}

func dial(t *testing.T, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

// exchange sends text and returns all that comes back until the server hangs up.
func exchange(t *testing.T, addr, text string) string {
	t.Helper()
	conn := dial(t, addr)
	defer conn.Close()
	_, _ = io.WriteString(conn, text)
	reply, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server kept the connection open")
	}
	return string(reply)
}

func TestConnectionLimit(t *testing.T) {
	addr := serve(t, Options{MaxConnsPerClient: 2, HeaderTimeout: time.Hour}, nil)
	held := dial(t, addr)
	dial(t, addr)
	const get = "GET / HTTP/1.0\r\n\r\n"
	until := func(want string) {
		for deadline := time.Now().Add(time.Minute); !strings.Contains(exchange(t, addr, get), want); {
			if time.Now().After(deadline) {
				t.Fatal("never got " + want)
			}
		}
	}
	until("http_max_conns_per_client")
	held.Close()
	until("200 OK")
}

func TestHeaderLimits(t *testing.T) {
	if got := exchange(t, serve(t, Options{HeaderTimeout: 50 * time.Millisecond}, nil), "GET / HTTP/1.1\r\n"); strings.Contains(got, "200") {
		t.Errorf("a cut-off request got %q", got)
	}
	large := "GET / HTTP/1.1\r\nX: " + strings.Repeat("x", 16<<10) + "\r\n\r\n"
	if got := exchange(t, serve(t, Options{MaxHeaderBytes: 1024}, nil), large); !strings.Contains(got, "431") {
		t.Errorf("a large header got %q", got)
	}
}

func TestTLS(t *testing.T) {
	ca, _ := pki.NewCA(pki.CAOptions{Name: "test", NotAfter: time.Now().Add(time.Hour)})
	pair, _ := ca.Issue(pki.Leaf{IPs: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, NotAfter: time.Now().Add(time.Hour)})
	cert, err := pair.TLS()
	if err != nil {
		t.Fatal(err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{*cert}, NextProtos: []string{"h2", "http/1.1"}}
	if got := exchange(t, serve(t, Options{HandshakeTimeout: 50 * time.Millisecond, HeaderTimeout: time.Hour}, config), ""); got != "" {
		t.Errorf("a silent client got %q", got)
	}
	addr := serve(t, Options{MaxConnsPerClient: 5, HandshakeTimeout: time.Minute}, config)
	if got := exchange(t, addr, "GET / HTTP/1.0\r\n\r\n"); !strings.Contains(got, "HTTP request to an HTTPS server") {
		t.Errorf("plain text got %q", got)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.Cert))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	defer client.CloseIdleConnections()
	resp, err := client.Post("https://"+addr, "text/plain", strings.NewReader("body"))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || resp.ProtoMajor != 2 {
		t.Errorf("%s %s", resp.Proto, resp.Status)
	}
}

// pipeListener hands out one in-memory connection, so that a test can use fake time.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func TestBodiesMustArriveButRepliesMayTakeLong(t *testing.T) {
	for body, want := range map[string]string{"whole": "200 OK", "cut": "400 Bad Request"} {
		synctest.Test(t, func(t *testing.T) {
			client, conn := net.Pipe()
			defer client.Close()
			l := make(pipeListener, 1)
			l <- conn
			close(l)
			_ = New(Options{}).Server(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if _, err := io.ReadAll(r.Body); err != nil {
					w.WriteHeader(http.StatusBadRequest)
					return
				}
				select {
				case <-time.After(time.Hour):
				case <-r.Context().Done():
					w.WriteHeader(http.StatusServiceUnavailable)
				}
			})).Serve(l)
			_, _ = io.WriteString(client, "PUT / HTTP/1.0\r\nContent-Length: 5\r\n\r\n"+body)
			if reply, _ := io.ReadAll(client); !strings.Contains(string(reply), want) {
				t.Errorf("%s body: %q", body, reply)
			}
		})
	}
}
