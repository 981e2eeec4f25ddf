package transport

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/rpc"
)

// source answers "large" with parts that count how they are used, and the rest as echo does.
type source struct {
	body         []byte
	made, opened atomic.Int64
}

type counted struct {
	rpc.Stream
	made *atomic.Int64
}

func (c counted) Next(ctx context.Context) ([]byte, error) {
	c.made.Add(1)
	return c.Stream.Next(ctx)
}

func (s *source) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	switch req.Method {
	case "large":
		s.opened.Add(1)
		parts := rpc.PartsOf(s.body, func() { s.opened.Add(-1) })
		parts.Stream = counted{parts.Stream, &s.made}
		return &rpc.Response{Meta: rpc.Meta{Index: 7}, Parts: parts}, nil
	case "slow":
		s.opened.Add(1)
		defer s.opened.Add(-1)
		<-ctx.Done()
		return nil, ctx.Err()
	case "limited":
		return nil, rpc.Errorf(rpc.LeaderLimited, "later")
	}
	return echo(ctx, req)
}

// overPipe serves a source at the far end of a connection with no buffer.
func overPipe(t *testing.T, test func(t *testing.T, s *source, near net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		s := &source{body: make([]byte, 100*rpc.PartSize+17)}
		_, _ = rand.NewChaCha8([32]byte{}).Read(s.body)
		self := func() Identity { return Identity{} }
		l := &Listener{opts: ListenOptions{RPC: s, Self: self, MaxRequest: 1 << 20, Logger: hclog.NewNullLogger()}}
		l.closed, l.draining, l.workers = t.Context(), t.Context(), newWorkers(t.Context().Done())
		near, far := net.Pipe()
		defer near.Close()
		go l.serveCalls(far, offer{Version: Version}, rpc.Origin{})
		test(t, s, near)
		if synctest.Wait(); s.opened.Load() != 0 {
			t.Errorf("%d calls are still open on the server", s.opened.Load())
		}
	})
}

func TestRepliesThatAreNotReadHoldUpNothingAndAreDropped(t *testing.T) {
	overPipe(t, func(t *testing.T, s *source, near net.Conn) {
		c := newConn(near, netip.AddrPort{}, 0)
		var unread []*rpc.Parts
		for i := range 40 {
			resp, err := c.call(t.Context(), &rpc.Request{Method: "large", Accepts: rpc.Bytes})
			if err != nil || resp.Index != 7 || resp.Parts.Size != len(s.body) {
				t.Fatalf("%+v, %v", resp, err)
			}
			if unread = append(unread, resp.Parts); i == 0 {
				_, _ = resp.Parts.Next(t.Context())
			}
		}
		if synctest.Wait(); s.made.Load() != window {
			t.Errorf("%d parts were made for one that was read", s.made.Load())
		}
		if resp, err := c.call(t.Context(), &rpc.Request{Method: "large"}); err != nil || !bytes.Equal(resp.Body, s.body) {
			t.Errorf("another call: %v", err)
		}
		unread[1].Close()
		if synctest.Wait(); s.opened.Load() != 39 {
			t.Errorf("%d are open after one of 40 was closed", s.opened.Load())
		}
		time.Sleep(pullLimit)
		synctest.Wait()
		if err := unread[0].Each(t.Context(), func([]byte) error { return nil }); !rpc.Is(err, rpc.Interrupted) {
			t.Errorf("a dropped reply ended with %v", err)
		}
	})
}

func TestALostServerEndsItsParts(t *testing.T) {
	overPipe(t, func(t *testing.T, _ *source, near net.Conn) {
		resp, err := newConn(near, netip.AddrPort{}, 0).call(t.Context(), &rpc.Request{Method: "large", Accepts: rpc.Bytes})
		if err != nil {
			t.Fatal(err)
		}
		_ = near.Close()
		if err := resp.Gather(t.Context()); !rpc.Is(err, rpc.Interrupted) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAReadThatDoesNotBlockAlsoEndsWithItsCaller(t *testing.T) {
	overPipe(t, func(t *testing.T, _ *source, near net.Conn) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := newConn(near, netip.AddrPort{}, 0).call(ctx, &rpc.Request{Method: "slow"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestACallerOfTheFirstReleaseGetsWholeFramesAndSmallOnesFirst(t *testing.T) {
	overPipe(t, func(t *testing.T, s *source, near net.Conn) {
		for id, method := range []string{"large", "large", "large", "limited"} {
			_, _ = near.Write(appendFrame(nil, kindRequest, uint32(id), func(b []byte) []byte {
				return closeFields(appendText(append(b, 0, 0, 0, 0, 0), method), headerSize)
			}, 0))
			synctest.Wait()
		}
		in := bufio.NewReader(near)
		for _, id := range []uint32{0, 3, 1, 2} {
			f, err := readFrame(in, defaultMaxResponse)
			if err != nil || f.id != id {
				t.Fatalf("got call %d, %v; want %d", f.id, err, id)
			}
			resp, err := parseResponse(f)
			if (id == 3) != rpc.Is(err, rpc.RateLimited) || (id != 3 && (resp.Parts != nil || !bytes.Equal(resp.Body, s.body))) {
				t.Errorf("call %d: %v", id, err)
			}
		}
	})
}

func TestASenderDoesNotOutwaitItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		w := newWriter(near)
		go w.run()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		sent := 0
		for w.send(ctx, kindRequest, 1, nil, make([]byte, rpc.PartSize)) {
			sent += headerSize + rpc.PartSize
		}
		if w.send(ctx, kindRequest, 1, nil, make([]byte, 2*rpc.PartSize)) || sent > 2*highWater+4*rpc.PartSize {
			t.Errorf("%d bytes were queued for a peer that reads nothing", sent)
		}
		w.close()
		if got, _ := io.Copy(io.Discard, far); got != int64(sent) {
			t.Errorf("%d bytes arrived of the %d that were reported sent", got, sent)
		}
	})
}
