package transport

import (
	"bufio"
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/rpc"
)

// sluggish returns a connection with one open call, to a server that answers only pings, after a delay.
func sluggish(t *testing.T, req *rpc.Request, delay time.Duration) (c *conn, alarms *atomic.Int64) {
	near, far := net.Pipe()
	c, alarms = newConn(near, netip.AddrPort{}, 0), new(atomic.Int64)
	c.pulse.changed = func() {
		if c.pulse.silent.Load() {
			alarms.Add(1)
		}
	}
	go func() {
		for in := bufio.NewReader(far); ; {
			if f, err := readFrame(in, 1024); err != nil {
				return
			} else if f.kind == kindPing {
				time.AfterFunc(delay, func() { _, _ = far.Write(appendFrame(nil, kindPong, 0, nil, 0)) })
			}
		}
	}()
	go func() { _, _ = c.call(t.Context(), req) }()
	t.Cleanup(func() { c.fail(context.Canceled) })
	return c, alarms
}

func TestSilenceIsToldFromSlowness(t *testing.T) {
	for name, tc := range map[string]struct {
		req         rpc.Request
		pong, watch time.Duration
		alarms      int64
		silent      bool
	}{
		"a silent server":                  {rpc.Request{}, time.Hour, firstPatience*beat + time.Millisecond, 1, true},
		"a slow read":                      {rpc.Request{}, time.Millisecond, 30 * time.Second, 0, false},
		"a blocking read":                  {rpc.Request{Options: rpc.Options{MinIndex: 1}}, time.Hour, 10 * time.Second, 0, false},
		"a slow network is learnt at once": {rpc.Request{}, 280 * time.Millisecond, 30 * time.Second, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, alarms := sluggish(t, &tc.req, tc.pong)
				time.Sleep(tc.watch)
				if alarms.Load() != tc.alarms || c.pulse.silent.Load() != tc.silent {
					t.Errorf("%d alarms, silent %t", alarms.Load(), c.pulse.silent.Load())
				}
			})
		})
	}
}
