package transport

import (
	"strings"
	"testing"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
)

func TestACallIsNotSentToAServerThatCouldMisreadIt(t *testing.T) {
	// With no connection behind the link, sending anything would panic.
	ready := make(chan struct{})
	close(ready)
	p := NewPool(nil)
	p.links[Target{}] = &link{ready: ready, conn: &conn{}, level: capability.V1}
	_, err := p.Call(t.Context(), Target{}, &rpc.Request{Method: "KV.Apply", Needs: capability.V2})
	if !rpc.Is(err, rpc.Unsupported) || !strings.Contains(err.Error(), "runs 0.1.0") {
		t.Error(err)
	}
}
