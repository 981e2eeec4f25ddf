package telemetry

import (
	"context"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestConsulsKindsExistFromTheStartAndAllocateNothing(t *testing.T) {
	r := New("consul")
	tally, timer := r.Tally("client.rpc", "Calls."), r.Timer("kvs.apply", "Writes.")
	wantLines(t, r, "# TYPE consul_client_rpc counter\nconsul_client_rpc 0", "# TYPE consul_kvs_apply summary", "consul_kvs_apply_count 0")
	if n := testing.AllocsPerRun(9, func() { tally.Inc(); timer.Observe(2 * time.Millisecond) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
	r.Tally("client.rpc", "Calls.").Inc()
	wantLines(t, r, "consul_client_rpc 11", "consul_kvs_apply_sum 20")
}

func TestTheLongestPrefixDecides(t *testing.T) {
	f := Filter{Allow: []string{"consul.raft.apply", "consul.http", "consul.rpc"}, Block: []string{"consul.raft", "consul.rpc"}}
	for name, want := range map[string]bool{"consul.raft.apply": true, "consul.raft.barrier": false, "consul.rpc.query": false, "consul.dns": true} {
		if f.allows(name) != want {
			t.Errorf("%s: want %t", name, want)
		}
	}
	r := New("consul")
	r.Tally("http.x", "X.").Inc()
	f.BlockOthers = true
	r.SetFilter(f)
	if text, summary := string(r.Prometheus()), r.Summary(); strings.Count(text, "# TYPE consul_") != 1 || len(summary.Gauges) > 0 || len(summary.Counters) != 1 {
		t.Errorf("%s\n%+v", text, summary)
	}
	wantLines(t, r, "# TYPE process_cpu_seconds_total counter", "# TYPE process_open_fds gauge")
}

func TestTheProcessIsMeasured(t *testing.T) {
	figures := map[string]figure{"descriptors": openDescriptors, "their limit": maxDescriptors}
	if runtime.GOOS == "linux" || runtime.GOOS == "windows" {
		figures["resident memory"], figures["virtual memory"] = residentBytes, virtualBytes
	}
	for name, read := range figures {
		if v, known := read(); !known || v < 3 {
			t.Errorf("%s: %v, %t", name, v, known)
		}
	}
}

// collector gathers what a sink sends.
type collector struct {
	mu      sync.Mutex
	text    string
	arrived chan struct{}
}

func (c *collector) readFrom(conn net.Conn) {
	defer conn.Close()
	for buf := make([]byte, 64<<10); ; {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		c.mu.Lock()
		c.text += string(buf[:n])
		c.mu.Unlock()
		select {
		case c.arrived <- struct{}{}:
		default:
		}
	}
}

func (c *collector) await(t *testing.T, lines ...string) string {
	t.Helper()
	for deadline := time.After(time.Minute); ; {
		c.mu.Lock()
		text := "\n" + c.text
		c.mu.Unlock()
		for len(lines) > 0 && strings.Contains(text, "\n"+lines[0]+"\n") {
			lines = lines[1:]
		}
		if len(lines) == 0 {
			return text
		}
		select {
		case <-c.arrived:
		case <-deadline:
			t.Fatalf("no %q in %s", lines[0], text)
		}
	}
}

func newCollector(t *testing.T, network string) (_ *collector, addr string) {
	c := &collector{arrived: make(chan struct{}, 1)}
	if network == "udp" {
		conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		go c.readFrom(conn)
		return c, conn.LocalAddr().String()
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		if conn, err := l.Accept(); err == nil {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			c.readFrom(conn)
		}
	}()
	return c, l.Addr().String()
}

func TestEachSinkGetsItsOwnForm(t *testing.T) {
	statsd, statsdAddr := newCollector(t, "udp")
	statsite, statsiteAddr := newCollector(t, "tcp")
	dog, dogAddr := newCollector(t, "udp")
	r := New("consul")
	r.SetFilter(Filter{Block: []string{"consul.quiet", "consul.runtime", "consul.process"}})
	r.Gauge("expiry", "Seconds.", func() float64 { return -5 })
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		sinks := Sinks{Statsd: statsdAddr, Statsite: statsiteAddr, DogStatsD: dogAddr, DogStatsDTags: []string{"env:test"}, Hostname: "h1", Logger: hclog.NewNullLogger()}
		if err := r.Push(ctx, sinks); err != nil {
			t.Error(err)
		}
	})
	dog.await(t, "consul.expiry:-5|g|#env:test")
	r.Tally("quiet", "Filtered.").Inc()
	r.Counter("hits", "Hits.", "route").Inc("/a|b,c\nd:1|c")
	timer := r.Timer("kvs.apply", "Writes.")
	timer.Observe(3 * time.Millisecond)

	text := dog.await(t, "consul.hits:1|c|#env:test,route:_a_b_c_d_1_c", "consul.kvs.apply:3|ms|#env:test")
	for _, c := range []*collector{statsd, statsite} {
		text += c.await(t, "consul.h1.expiry:0.000000|g", "consul.h1.expiry:-5.000000|g", "consul.hits._a_b_c_d_1_c:1.000000|c", "consul.kvs.apply:3.000000|ms")
	}
	if strings.Contains(text, "quiet") || strings.Contains(text, "runtime") {
		t.Errorf("the filter let too much through: %s", text)
	}
	// A value that meets the shutdown must not reach a closed sink.
	running.Go(func() {
		for r.pusher.Load() != nil {
			timer.Observe(time.Millisecond)
		}
	})
	stop()
	running.Wait()
}
