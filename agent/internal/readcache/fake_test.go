package readcache

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/rpc"
)

// fakeServer holds one text, and answers every request with it and the request's own body.
type fakeServer struct {
	mu      sync.Mutex
	text    string
	index   uint64
	err     error
	changed chan struct{}
	// gate, if set, holds the answers to blocking reads until it is closed.
	gate chan struct{}

	calls, bodies, blocked, renders atomic.Int64
}

func newFake(text string) *fakeServer {
	return &fakeServer{text: text, index: 1, changed: make(chan struct{})}
}

func big(text string) string { return text + strings.Repeat(" ", smallBody) }

func (f *fakeServer) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fakeServer) put(text string) { f.update(func() { f.text, f.index = text, f.index+1 }) }
func (f *fakeServer) fail(err error)  { f.update(func() { f.err = err }) }

func (f *fakeServer) now(req *rpc.Request) (*rpc.Response, <-chan struct{}, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	body := append([]byte(f.text), req.Body...)
	return &rpc.Response{Meta: rpc.Meta{Index: f.index, Digest: rpc.DigestOf(body)}, Body: body}, f.changed, f.err
}

func (f *fakeServer) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	f.calls.Add(1)
	resp, changed, err := f.now(req)
	if first := resp; err == nil && first.Index <= req.MinIndex && (req.Have == rpc.Digest{} || req.Have == first.Digest) {
		f.blocked.Add(1)
		defer f.blocked.Add(-1)
		timeout := time.After(req.MaxWait)
		for waiting := true; waiting && err == nil && resp.Digest == first.Digest && resp.Index >= first.Index; {
			select {
			case <-changed:
			case <-timeout:
				waiting = false
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			resp, changed, err = f.now(req)
		}
		if f.gate != nil {
			<-f.gate
		}
	}
	if err != nil {
		return nil, err
	}
	if resp.Unchanged = req.Have == resp.Digest; resp.Unchanged {
		resp.Body = nil
	} else {
		f.bodies.Add(1)
	}
	return resp, nil
}

func (f *fakeServer) render(body []byte) (string, int, error) {
	f.renders.Add(1)
	return strings.Join(strings.Fields(string(body)), ""), len(body), nil
}

func (f *fakeServer) source(name string) Source[string] {
	return Source[string]{Request: &rpc.Request{Body: []byte(name)}, Format: Format[string]{Whole: f.render}}
}

// outcome is what a caller got.
type outcome struct {
	value string
	index uint64
	err   error
}

var (
	errDenied = rpc.Errorf(rpc.Denied, "ACL not found")
	errDown   = rpc.Errorf(rpc.Unreachable, "no server")
)
