package gossip

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/netip"
	"sync"
	"time"
)

// instance tells one run of an agent from every other, clones included.
type instance [8]byte

func newInstance() (i instance) {
	_, _ = rand.Read(i[:])
	return i
}

// An echo packet is the mark, a kind, the instance that it is meant for and a nonce. Only a peer
// that has exchanged a hello knows the instance, so the port reflects nothing for strangers.
const (
	echoAsk byte = iota
	echoAnswer

	echoSize   = 2 + 2*len(instance{})
	echoResend = 150 * time.Millisecond
)

// echoes tests the UDP path to a peer, which memberlist's TCP fallback would otherwise hide.
type echoes struct {
	udp  PacketConn
	self instance

	mu      sync.Mutex
	waiting map[instance]chan struct{}
}

func newEchoes(udp PacketConn, self instance) *echoes {
	return &echoes{udp: udp, self: self, waiting: map[instance]chan struct{}{}}
}

// ask reports whether the peer answers before ctx ends. It repeats the question, to see past packet loss.
func (e *echoes) ask(ctx context.Context, to netip.AddrPort, peer instance) bool {
	nonce, answered := newInstance(), make(chan struct{}, 1)
	e.mu.Lock()
	e.waiting[nonce] = answered
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.waiting, nonce)
	}()
	packet := bytes.Join([][]byte{{markEcho, echoAsk}, peer[:], nonce[:]}, nil)
	resend := time.NewTicker(echoResend)
	defer resend.Stop()
	for {
		_, _ = e.udp.WriteToUDPAddrPort(packet, to)
		select {
		case <-answered:
			return true
		case <-ctx.Done():
			return false
		case <-resend.C:
		}
	}
}

func (e *echoes) receive(packet []byte, from netip.AddrPort) {
	if len(packet) != echoSize {
		return
	}
	target, nonce := instance(packet[2:]), instance(packet[2+len(instance{}):])
	if packet[1] == echoAsk && target == e.self {
		packet[1] = echoAnswer
		_, _ = e.udp.WriteToUDPAddrPort(packet, from)
	} else if packet[1] == echoAnswer {
		e.mu.Lock()
		defer e.mu.Unlock()
		select {
		case e.waiting[nonce] <- struct{}{}:
		default:
		}
	}
}
