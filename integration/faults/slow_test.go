//go:build outside && linux

package faults

import (
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// Each direction takes 50 ms, give or take 25.
const leastDelay, mostDelay = 25 * time.Millisecond, 75 * time.Millisecond

func TestASlowLeaderIsNotTakenForADeadOne(t *testing.T) {
	if !alone(t) {
		return
	}
	c := harness.New(t)
	nodes := c.Servers(3, "advertise_ports { server = 9300 }")
	var members []*member
	for _, n := range nodes {
		slowProxy(t, n.Addr(9300), n.Addr(8300))
		members = append(members, &member{Node: n})
	}
	harness.StartReady(nodes...)
	nodes[0].Put("warm", "up")
	leader, _ := harness.Leader(nodes...)
	term := func(n *harness.Node) string {
		info, err := n.TryInfo()
		if err != nil {
			t.Fatal(err)
		}
		return info["raft"]["term"]
	}
	before := term(leader)
	w := startWorkload(t, rand.New(rand.NewPCG(*seed, 0)), "slow/", members)
	time.Sleep(*slowFor)
	w.stop()
	w.verify(t, members[0], newTally(t))
	if len(w.ledger) == 0 {
		t.Error("no write was acknowledged")
	}
	for _, n := range nodes {
		if after := term(n); after != before {
			t.Errorf("the term of %s went from %s to %s", n.Name, before, after)
		}
	}
}

func slowProxy(t *testing.T, listen, target string) {
	l, err := net.Listen("tcp", listen)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			go func() {
				defer near.Close()
				if far, err := net.Dial("tcp", target); err == nil {
					var wg sync.WaitGroup
					wg.Go(func() { relay(near, far) })
					relay(far, near)
					wg.Wait()
				}
			}()
		}
	}()
}

// relay delays what it reads without slowing the reading, as a long link does.
func relay(to, from net.Conn) {
	type parcel struct {
		data []byte
		due  time.Time
	}
	parcels := make(chan parcel, 1024)
	go func() {
		defer close(parcels)
		buffer := make([]byte, 32<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			parcels <- parcel{append([]byte(nil), buffer[:n]...), time.Now().Add(leastDelay + rand.N(mostDelay-leastDelay))}
		}
	}()
	defer to.Close()
	for p := range parcels {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
}
