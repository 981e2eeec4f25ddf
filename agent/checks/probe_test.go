package checks

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/muster/internal/model"
)

const shortTimeout = model.Duration(100 * time.Millisecond)

func expect(t *testing.T, def model.CheckDefinition, opts Options, status, output string) Result {
	t.Helper()
	if def.Timeout == 0 {
		def.Timeout = model.Duration(time.Minute)
	}
	got := probeOnce(t.Context(), &def, opts)
	if got.Status != status || !strings.Contains(got.Output, output) {
		t.Errorf("got %s %.200q, want %s with %q", got.Status, got.Output, status, output)
	}
	return got
}

// serve starts a server that speaks HTTP/1 and HTTP/2, and returns its host:port.
func serve(t *testing.T, useTLS bool, handler http.HandlerFunc) (*httptest.Server, string) {
	srv := httptest.NewUnstartedServer(handler)
	srv.Config.ErrorLog = log.New(io.Discard, "", 0)
	if useTLS {
		srv.EnableHTTP2 = true
		srv.StartTLS()
	} else {
		srv.Config.Protocols = new(http.Protocols)
		srv.Config.Protocols.SetHTTP1(true)
		srv.Config.Protocols.SetUnencryptedHTTP2(true)
		srv.Start()
	}
	t.Cleanup(srv.Close)
	return srv, srv.Listener.Addr().String()
}

func TestHTTP(t *testing.T) {
	srv, addr := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/echo":
			body, _ := io.ReadAll(r.Body)
			_, password, _ := r.BasicAuth()
			fmt.Fprintln(w, r.Method, r.Host, r.Header["X-A"], r.UserAgent(), string(body), len(password))
		case "/moved":
			http.Redirect(w, r, "/200", http.StatusFound)
		case "/hang":
			<-r.Context().Done()
		case "/endless":
			for r.Context().Err() == nil {
				_, _ = io.WriteString(w, "0123456789")
			}
		default:
			code, _ := strconv.Atoi(r.URL.Path[1:])
			w.WriteHeader(code)
		}
	})
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/204"}, Options{}, "passing", "HTTP GET "+srv.URL+"/204: 204 No Content Output: ")
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/429"}, Options{}, "warning", "429")
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/500"}, Options{}, "critical", "500")
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/moved"}, Options{}, "passing", "200")
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/moved", DisableRedirects: true}, Options{}, "critical", "302")
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/hang", Timeout: shortTimeout}, Options{}, "critical", "timed out after 100ms")
	expect(t, model.CheckDefinition{HTTP: srv.URL + "/endless", OutputMaxSize: 99}, Options{OutputMaxSize: 4}, "passing", "Output: 0123 ... (captured")

	echo := model.CheckDefinition{
		HTTP: "http://user:secret@" + addr + "/echo?key=secret", Method: "POST", Body: "ping",
		Header: map[string][]string{"x-a": {"1", "2"}, "host": {"web.test"}},
	}
	if got := expect(t, echo, Options{}, "passing", "POST web.test [1 2] Consul Health Check ping 6"); strings.Contains(got.Output, "secret") {
		t.Errorf("the output shows a secret: %s", got.Output)
	}
	echo.Timeout = 1
	if got := expect(t, echo, Options{}, "critical", "timed out"); strings.Contains(got.Output, "secret") {
		t.Errorf("the error shows a secret: %s", got.Output)
	}
}

func TestTLS(t *testing.T) {
	srv, addr := serve(t, true, grpcHealth)
	roots := x509.NewCertPool()
	roots.AddCert(srv.Certificate())
	trusting := Options{TLS: func() *tls.Config { return &tls.Config{RootCAs: roots} }}
	for _, def := range []model.CheckDefinition{{HTTP: srv.URL}, {TCP: addr, TCPUseTLS: true}, {GRPC: addr, GRPCUseTLS: true}, {H2Ping: addr}} {
		t.Run(def.Type(), func(t *testing.T) {
			expect(t, def, trusting, "passing", "")
			def.TLSServerName = "wrong.test"
			expect(t, def, trusting, "critical", "wrong.test")
			def.TLSSkipVerify = true
			expect(t, def, Options{}, "passing", "")
		})
	}
}

func TestStuckHandshakeLeavesNoConnection(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	def := model.CheckDefinition{HTTP: "https://" + l.Addr().String(), Timeout: model.Duration(time.Second)}
	expect(t, def, Options{}, "critical", "timed out")
	_ = l.(*net.TCPListener).SetDeadline(time.Now().Add(time.Minute))
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(conn); os.IsTimeout(err) {
		t.Error("the check's connection is still open")
	}
}

func TestTCP(t *testing.T) {
	_, addr := serve(t, false, nil)
	expect(t, model.CheckDefinition{TCP: addr}, Options{}, "passing", "TCP connect "+addr+": Success")
	// The near end of a connection holds a port on which nothing can be listening.
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	expect(t, model.CheckDefinition{TCP: conn.LocalAddr().String()}, Options{}, "critical", "refused")
}

func TestUDP(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	go func() {
		if _, from, err := server.ReadFrom(make([]byte, 100)); err == nil {
			_, _ = server.WriteTo([]byte("here"), from)
		}
	}()
	addr := server.LocalAddr().String()
	expect(t, model.CheckDefinition{UDP: addr}, Options{}, "passing", "Success")
	expect(t, model.CheckDefinition{UDP: addr, Timeout: model.Duration(time.Second)}, Options{}, "passing", "no reply")
	if os.Getenv("WINECONFIGDIR") != "" {
		t.Skip("Wine reports no refusals: its SIO_UDP_CONNRESET is a stub")
	}
	// A socket connected elsewhere holds a port that refuses everyone else.
	closed, err := net.Dial("udp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer closed.Close()
	expect(t, model.CheckDefinition{UDP: closed.LocalAddr().String()}, Options{}, "critical", "UDP connect")
}

// grpcHealth answers with literal frames, so that it shares no code with the client.
func grpcHealth(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor != 2 || r.URL.Path != "/grpc.health.v1.Health/Check" || r.Header.Get("Content-Type") != "application/grpc" {
		return
	}
	body, _ := io.ReadAll(r.Body)
	reply, ok := map[string]string{
		"\x00\x00\x00\x00\x00":             "\x00\x00\x00\x00\x02\x08\x01",
		"\x00\x00\x00\x00\x06\x0a\x04down": "\x00\x00\x00\x00\x02\x08\x02",
		"\x00\x00\x00\x00\x06\x0a\x04zero": "\x00\x00\x00\x00\x00",
		"\x00\x00\x00\x00\x06\x0a\x04more": "\x00\x00\x00\x00\x05\x12\x01x\x08\x01",
		"\x00\x00\x00\x00\x06\x0a\x04junk": "\x00\x00\x00\x00\x02\x12\x7f",
	}[string(body)]
	if !ok {
		w.Header().Set("Grpc-Status", "5")
		w.Header().Set("Grpc-Message", "unknown%20service")
		return
	}
	_, _ = io.WriteString(w, reply)
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

func TestGRPC(t *testing.T) {
	_, addr := serve(t, false, grpcHealth)
	expect(t, model.CheckDefinition{GRPC: addr}, Options{}, "passing", "success")
	expect(t, model.CheckDefinition{GRPC: addr + "/more"}, Options{}, "passing", "success")
	expect(t, model.CheckDefinition{GRPC: addr + "/down"}, Options{}, "critical", "NOT_SERVING")
	expect(t, model.CheckDefinition{GRPC: addr + "/zero"}, Options{}, "critical", "UNKNOWN")
	expect(t, model.CheckDefinition{GRPC: addr + "/junk"}, Options{}, "critical", "not a gRPC health response")
	expect(t, model.CheckDefinition{GRPC: addr + "/other"}, Options{}, "critical", "unknown service")
	_, web := serve(t, false, http.NotFound)
	expect(t, model.CheckDefinition{GRPC: web}, Options{}, "critical", "HTTP status 404")
}

func FuzzServingStatus(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x05\x12\x01x\x08\x01"))
	f.Fuzz(func(t *testing.T, frame []byte) {
		if status, err := servingStatus(frame); status != 0 && (err != nil || len(frame) < grpcPrefixLen+2) {
			t.Errorf("status %d, error %v", status, err)
		}
	})
}

func TestH2Ping(t *testing.T) {
	_, addr := serve(t, false, http.NotFound)
	expect(t, model.CheckDefinition{H2Ping: addr, H2PingUseTLS: new(false)}, Options{}, "passing", "successful")
	http1 := httptest.NewServer(http.NotFoundHandler())
	defer http1.Close()
	expect(t, model.CheckDefinition{H2Ping: http1.Listener.Addr().String(), H2PingUseTLS: new(false)}, Options{}, "critical", "HTTP2 ping")
}

// TestMain lets the test binary stand in for a script on every platform.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "script" {
		fmt.Fprint(os.Stderr, os.Args[3])
		code, err := strconv.Atoi(os.Args[2])
		if err != nil {
			time.Sleep(time.Hour)
		}
		os.Exit(code)
	}
	os.Exit(m.Run())
}

func TestScript(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	script := func(exit, output string) model.CheckDefinition {
		return model.CheckDefinition{Args: []string{self, "script", exit, output}}
	}
	expect(t, script("0", "fine; $HOME"), Options{}, "passing", "fine; $HOME")
	expect(t, script("1", "0123456789"), Options{OutputMaxSize: 3}, "warning", "012 ... (captured 3 of 10 bytes)")
	expect(t, script("2", "bad"), Options{}, "critical", "bad")
	expect(t, script("3", ""), Options{}, "critical", "exit status 3")
	expect(t, model.CheckDefinition{Args: []string{self + "-missing"}}, Options{}, "critical", "-missing")
	hang := script("hang", "")
	hang.Timeout = shortTimeout
	expect(t, hang, Options{}, "critical", "timed out after 100ms")
}
