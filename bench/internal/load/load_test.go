package load

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/miekg/dns"
)

const (
	sized   = "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ntrue"
	chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n3\r\nrue\r\n0\r\nTrailer: x\r\n\r\n"
)

func TestRepliesAreFramed(t *testing.T) {
	r := bufio.NewReader(iotest.OneByteReader(strings.NewReader(chunked + sized + chunked)))
	for i := range 3 {
		if status, body, err := readHTTP(r, []byte("old")); status != 200 || string(body) != "true" || err != nil {
			t.Errorf("reply %d is %d %q: %v", i, status, body, err)
		}
	}
}

func TestBrokenRepliesFail(t *testing.T) {
	broken := []string{"SSH-2.0-OpenSSH\r\n", "HTTP/1.1 200 OK\r\n\r\ntrue", "HTTP/1.1 200 OK\r\nContent-Length: 2000000000\r\n\r\n"}
	for _, reply := range []string{sized, chunked} {
		for cut := range reply {
			broken = append(broken, reply[:cut])
		}
	}
	for _, reply := range broken {
		if _, _, err := readHTTP(bufio.NewReader(strings.NewReader(reply)), nil); err == nil {
			t.Errorf("%q was accepted", reply)
		}
	}
}

func serve(t *testing.T, handler http.HandlerFunc) Target {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return Target{"tcp", s.Listener.Addr().String()}
}

func TestOnlyCorrectRepliesCount(t *testing.T) {
	var calls, correct atomic.Int64
	target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) % 4 {
		case 1:
			http.Error(w, "true", http.StatusInternalServerError)
		case 2:
			fmt.Fprint(w, "false")
		case 3:
			panic(http.ErrAbortHandler)
		default:
			correct.Add(1)
			fmt.Fprintln(w, "true")
		}
	})
	var counted, errors int64
	for calls.Load() < 8 {
		r := target.Run(t.Context(), []Request{HTTP("PUT", "/", "x", Equals("true"))}, 3, 50*time.Millisecond)
		counted, errors = counted+int64(len(r.Latencies)), errors+int64(r.Errors)
	}
	if counted != correct.Load() || counted+errors != calls.Load() {
		t.Errorf("counted %d replies and %d errors; %d of %d were correct", counted, errors, correct.Load(), calls.Load())
	}
}

func TestEach(t *testing.T) {
	var seen [10]atomic.Int64
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen[len(body)].Add(1)
		_, _ = w.Write(body)
	})
	err := target.Each(t.Context(), len(seen), 3, func(i int) Request { return HTTP("PUT", "/", strings.Repeat("x", i), Holds("x", i)) })
	for i := range seen {
		if seen[i].Load() != 1 || err != nil {
			t.Errorf("request %d was sent %d times: %v", i, seen[i].Load(), err)
		}
	}
	for _, wrong := range []int{1, 3} {
		if target.Each(t.Context(), 5, 2, func(int) Request { return HTTP("PUT", "/", "xx", Holds("x", wrong)) }) == nil {
			t.Errorf("2 passed for %d", wrong)
		}
	}
}

func TestFirstOutlastsHeldAndFailedAttempts(t *testing.T) {
	var calls atomic.Int64
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		n := calls.Add(1)
		if n == 1 {
			<-r.Context().Done()
		}
		fmt.Fprint(w, n > 3)
	})
	request := HTTP("GET", "/", "", Equals("true"))
	if took, err := target.First(t.Context(), request, time.Now().Add(-time.Second)); err != nil || took < time.Second || calls.Load() < 4 {
		t.Errorf("took %s and %d calls: %v", took, calls.Load(), err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := target.First(ctx, request, time.Now()); err == nil {
		t.Error("a cancelled wait succeeded")
	}
}

func TestDNSCheck(t *testing.T) {
	request := DNS(7, "web.service.consul", 2, netip.MustParsePrefix("127.1.0.0/24"))
	reply := func(change func(*dns.Msg)) []byte {
		var query, m dns.Msg
		if err := query.Unpack(request.Wire); err != nil {
			t.Fatal(err)
		}
		m.SetReply(&query)
		for i := range byte(2) {
			header := dns.RR_Header{Name: "web.service.consul.", Rrtype: dns.TypeA, Class: dns.ClassINET}
			m.Answer = append(m.Answer, &dns.A{Hdr: header, A: net.IPv4(127, 1, 0, 1+i)})
		}
		change(&m)
		wire, err := m.Pack()
		if err != nil {
			t.Fatal(err)
		}
		return wire
	}
	for _, compress := range []bool{false, true} {
		wire := reply(func(m *dns.Msg) { m.Compress = compress })
		if err := request.Check(wire); err != nil {
			t.Error(err)
		}
		for cut := range wire {
			if request.Check(wire[:cut]) == nil {
				t.Errorf("the first %d of %d bytes passed", cut, len(wire))
			}
		}
	}
	for name, change := range map[string]func(*dns.Msg){
		"another ID":       func(m *dns.Msg) { m.Id++ },
		"another question": func(m *dns.Msg) { m.Question[0].Name = "api.service.consul." },
		"a query":          func(m *dns.Msg) { m.Response = false },
		"SERVFAIL":         func(m *dns.Msg) { m.Rcode = dns.RcodeServerFailure },
		"too few answers":  func(m *dns.Msg) { m.Answer = m.Answer[:1] },
		"a failing node":   func(m *dns.Msg) { m.Answer[1].(*dns.A).A = net.IPv4(127, 2, 0, 1) },
	} {
		if request.Check(reply(change)) == nil {
			t.Errorf("%s passed", name)
		}
	}
}
