package harness

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// FreePort returns a TCP port that is free on every address, for a program that must be told its port.
// It is below the range of outgoing connections, any of which could otherwise take it first.
func FreePort(t testing.TB) int {
	t.Helper()
	const lowest, count = 20000, 12000
	var err error
	for range 100 {
		port := lowest + rand.N(count)
		var l net.Listener
		if l, err = net.Listen("tcp", ":"+strconv.Itoa(port)); err == nil {
			_ = l.Close()
			return port
		}
	}
	t.Fatalf("no port is free: %v", err)
	return 0
}
