package integration

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"sync"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/snapshot"
)

const limitsHuge = 100 << 20

// limitsRoutes has one route for each way that a body is read, or is not.
var limitsRoutes = []struct {
	path   string
	status int
	text   string
}{
	{"/v1/kv/k", 413, "524288"},
	{"/v1/txn", 413, "524288"},
	{"/v1/catalog/register", 413, "1048576"},
	{"/v1/agent/service/register", 413, "1048576"},
	{"/v1/agent/join/", 413, "1048576"},
	{"/v1/session/create", 413, "1048576"},
	{"/v1/event/fire/e", 413, ""},
	{"/v1/snapshot", 400, "not a snapshot"},
	{"/v1/agent/maintenance?enable=false", 200, ""},
	{"/v1/absent", 404, "no route"},
}

func limitsNoise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// limitsPut keeps sending while it reads the reply, as a careless client does. A size of -1 sends chunks.
func limitsPut(n *harness.Node, path string, size int64, body io.Reader) (int, string) {
	n.T.Helper()
	conn := formatsDial(n, 8500)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer conn.Close()
	sending.Go(func() {
		header, w := fmt.Sprint("Content-Length: ", size), io.Writer(conn)
		if size < 0 {
			header, w = "Transfer-Encoding: chunked", httputil.NewChunkedWriter(conn)
		}
		_, _ = fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n", path, header)
		if _, _ = io.Copy(w, body); size < 0 {
			_, _ = io.WriteString(conn, "0\r\n\r\n")
		}
	})
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		n.T.Fatalf("PUT %s: %v", path, err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

// limitsHugeFrame sends a request of 100 MB to the server port, and returns the reply.
func limitsHugeFrame(n *harness.Node) string {
	n.T.Helper()
	conn, _ := formatsGreet(n, 1, 1)
	defer conn.Close()
	header := append(binary.BigEndian.AppendUint32(nil, limitsHuge), 0, 0, 0, 0, 1)
	_, sendErr := io.Copy(conn, io.MultiReader(bytes.NewReader(header), limitsNoise(limitsHuge)))
	_, headErr := io.ReadFull(conn, header)
	if err := errors.Join(sendErr, headErr); err != nil {
		n.T.Fatal(err)
	}
	reply, _ := io.ReadAll(io.LimitReader(conn, int64(binary.BigEndian.Uint32(header))))
	return string(reply)
}

func TestInputPastALimitIsRefusedClearly(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(1)
	for _, r := range limitsRoutes {
		for _, size := range []int64{limitsHuge, -1} {
			if status, text := limitsPut(client, r.path, size, limitsNoise(limitsHuge)); status != r.status || !strings.Contains(text, r.text) {
				t.Errorf("100 MB to %s, with length %d: %d %s", r.path, size, status, text)
			}
		}
	}
	harness.Contains(t, limitsHugeFrame(servers[0]), "104857600 bytes is over the limit")

	txn := func(ops int) string {
		return "[" + strings.Repeat(`{"KV":{"Verb":"set","Key":"k"}},`, ops-1) + `{"KV":{"Verb":"set","Key":"k"}}]`
	}
	nested := func(open, inner, shut string, depth int) string {
		return strings.Repeat(open, depth) + inner + strings.Repeat(shut, depth)
	}
	for _, c := range []struct {
		method, path, body string
		status             int
		text               string
	}{
		{"PUT", "/v1/kv/k", strings.Repeat("v", 512<<10), 200, "true"},
		{"PUT", "/v1/kv/k", strings.Repeat("v", 512<<10+1), 413, "524288"},
		{"PUT", "/v1/txn", txn(128), 200, ""},
		{"PUT", "/v1/txn", txn(129), 413, "128"},
		{"PUT", "/v1/catalog/register", nested("[", "", "]", 400_000), 400, "json_max_depth"},
		{"GET", "/v1/catalog/nodes?filter=" + nested("(", "Node==s1", ")", 30), "", 200, "s1"},
		{"GET", "/v1/catalog/nodes?filter=" + nested("(", "Node==s1", ")", 1000), "", 400, "nest"},
	} {
		if r := client.HTTP(c.method, c.path, c.body); r.Status != c.status || !strings.Contains(r.Body, c.text) {
			t.Errorf("%s %.60s with %d bytes: %d %.200s", c.method, c.path, len(c.body), r.Status, r.Body)
		}
	}
	// Many clients send the whole body before they look at the reply.
	conn := formatsDial(client, 8500)
	_, err := fmt.Fprintf(conn, "PUT /v1/kv/k HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", 6<<20, make([]byte, 6<<20))
	if reply, _ := io.ReadAll(conn); err != nil || !bytes.HasPrefix(reply, []byte("HTTP/1.1 413")) {
		t.Errorf("a client that reads last got %q, %v", reply, err)
	}
	if status, _ := limitsPut(client, "/v1/kv/"+strings.Repeat("k", 4<<20), 0, limitsNoise(0)); status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("a header of 4 MB got %d", status)
	}
}

func TestConfiguredLimitsApply(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	s := c.Server("s1", 1, `limits { http_max_conns_per_client = 8, rpc_max_conns_per_client = 4, http_header_timeout = "10m", rpc_handshake_timeout = "10m"
		json_max_depth = 2, txn_max_ops = 1, kv_max_value_size = 1000 }`)
	client := c.Client("c1", []*harness.Node{s})
	harness.StartReady(s, client)
	secureWait(s, "PUT", "/v1/catalog/register", "[[[]]]", 400, "json_max_depth")
	// The servers apply these, whatever the agent that took the request allows.
	secureWait(client, "PUT", "/v1/kv/k", strings.Repeat("v", 1001), 413, "1000")
	secureWait(client, "PUT", "/v1/txn", `[{"KV":{"Verb":"set","Key":"a"}},{"KV":{"Verb":"set","Key":"b"}}]`, 413, "")

	var held []net.Conn
	for range 8 {
		held = append(held, formatsDial(s, 8500))
	}
	secureWait(s, "GET", "/v1/status/leader", "", 429, "http_max_conns_per_client")
	harness.Eventually(t, "the server port to be full", func() error {
		conn, v := formatsGreet(s, 1, 1)
		if held = append(held, conn); !strings.Contains(v.Refusal, "rpc_max_conns_per_client") {
			return fmt.Errorf("it says %+v", v)
		}
		return nil
	})
	client.Put("k", "others are served meanwhile")
	for _, conn := range held {
		_ = conn.Close()
	}
	secureWait(s, "GET", "/v1/status/leader", "", 200, "")

	for limit, text := range map[string]string{
		`limits { request_limits { mode = "enforcing", read_rate = 1 } }`: "request_limits",
		`limits { rpc_rate = 1, rpc_max_burst = 1 }`:                      "rpc_rate",
	} {
		client.HCL = []string{limit}
		client.WriteConfig()
		client.CLI("reload")
		secureWait(client, "GET", "/v1/kv/k", "", 429, text)
	}
}

func TestTheWrongProtocolOnAnyPortHarmsNothing(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"plain": "", "encrypted": `encrypt = "` + secureKey + `"` + "\n" + wanTLS(t)("dc1")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			https := strings.NewReplacer("internal_rpc", "https", ", verify_incoming = true, verify_outgoing = true, verify_server_hostname = true", "").Replace(wanTLS(t)("dc1"))
			servers, client := harness.New(t).Form(1, settings, https, "ports { https = 8501 }")
			s := servers[0]
			client.Put("k", "before")
			before, _ := s.TryInfo()
			limitsPester(s)
			client.Put("k", "after")
			secureWaitDNS(s, "consul.service.consul", s.IP.String())
			after, _ := s.TryInfo()
			if members := s.Members(); len(members) != 2 || members["c1"] != 1 || after["raft"]["term"] != before["raft"]["term"] {
				t.Errorf("the members are %v, and the term went from %s to %s", members, before["raft"]["term"], after["raft"]["term"])
			}
			s.WaitJoin("state", "joined", "reason", "")
		})
	}
}

// limitsPester says everything to every port, and then nothing more. The agent must hang up on each.
func limitsPester(s *harness.Node) {
	noise, _ := io.ReadAll(limitsNoise(1200))
	messages := []string{
		"", "G", "\x16\x03\x01\x40", formatsGreeting[:4], formatsGreeting + "\xff\xff", formatsGreeting + "\x00\x05\xdd\xff\xff\xff\xff",
		"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "SSH-2.0-test\r\n", string(noise),
	}
	// Every port picks a protocol or a message type by the first byte.
	for _, first := range []byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 0x16, 0xf4, 0xf8} {
		messages = append(messages, string([]byte{first})+string(noise[first:]))
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, port := range []uint16{8300, 8301, 8302, 8500, 8501, 8600} {
		for _, message := range messages {
			conn := formatsDial(s, port)
			wg.Go(func() {
				_, _ = io.WriteString(conn, message)
				if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
					s.T.Errorf("port %d holds on to a caller that sent %.20q", port, message)
				}
			})
			if udp, err := net.Dial("udp", s.Addr(port)); err == nil {
				_, _ = io.WriteString(udp, message)
				_ = udp.Close()
			}
		}
		// The server's certificate is from a CA that this caller lacks, so no handshake succeeds.
		conn := tls.Client(formatsDial(s, port), &tls.Config{ServerName: "localhost"})
		wg.Go(func() {
			if err := conn.Handshake(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				s.T.Errorf("TLS to port %d: %v", port, err)
			}
		})
	}
}

// BenchmarkHugeInput reports how far 100 MB of input raises a fresh server's peak resident memory.
func BenchmarkHugeInput(b *testing.B) {
	measure := func(name string, send func(*harness.Node)) {
		b.Run(name, func(b *testing.B) {
			s := harness.New(b).Server("s1", 1)
			harness.StartReady(s)
			peak := func() (kB float64) {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
				_, line, _ := strings.Cut(string(status), "VmHWM:")
				if _, err := fmt.Sscan(line, &kB); err != nil {
					b.Fatal(err)
				}
				return kB
			}
			before := peak()
			for b.Loop() {
				send(s)
			}
			b.ReportMetric((peak()-before)/1024, "peak-MB")
		})
	}
	for _, r := range limitsRoutes {
		for name, size := range map[string]int64{"length": limitsHuge, "chunked": -1} {
			measure(name+r.path, func(s *harness.Node) { limitsPut(s, r.path, size, limitsNoise(limitsHuge)) })
		}
	}
	measure("frame", func(s *harness.Node) { limitsHugeFrame(s) })
	// A sound archive is taken to its end before its content is refused.
	var archive bytes.Buffer
	if err := snapshot.Write(&archive, snapshot.Meta{Version: snapshot.Version, Size: limitsHuge}, limitsNoise(limitsHuge)); err != nil {
		b.Fatal(err)
	}
	for name, size := range map[string]int64{"length": int64(archive.Len()), "chunked": -1} {
		measure(name+"/archive", func(s *harness.Node) {
			if _, text := limitsPut(s, "/v1/snapshot", size, bytes.NewReader(archive.Bytes())); !strings.Contains(text, "not a Muster snapshot") {
				s.T.Error(text)
			}
		})
	}
}
