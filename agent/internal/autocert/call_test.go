package autocert

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/server/autoca"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/servertest"
)

func TestCallsWaitForTheCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := servertest.New(nil)
		autoca.Register(s.Dispatcher, autoca.Options{Enabled: true, Datacenter: "dc1"})
		var certified atomic.Bool
		m := New(Options{
			RPC: rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
				req.From.Unverified = !certified.Load()
				return s.Call(ctx, req)
			}),
			TLS: must(tlsconf.New(tlsconf.Options{})), Dir: datadir.Memory(), Node: "n1", Hold: 7 * time.Second, Logger: hclog.NewNullLogger(),
			Token: func() string { return "" }, TokenChanged: func() <-chan struct{} { return nil }, OnCertificate: func() { certified.Store(true) },
		})
		var greet = rpc.NewDirect[rpc.None, string]("Test.Greet", capability.V1)
		dispatch.Direct(s.Dispatcher, greet, dispatch.Open[rpc.None]("a test"), func(context.Context, rpc.Origin, rpc.None) (string, error) { return "hello", nil })

		if _, err := greet.Call(t.Context(), m, rpc.None{}); !rpc.Is(err, rpc.Unreachable) || !strings.Contains(err.Error(), "auto_encrypt") {
			t.Fatalf("with no certificate in time: %v", err)
		}
		time.AfterFunc(3*time.Second, func() { _ = m.Run(t.Context()) })
		if got, err := greet.Call(t.Context(), m, rpc.None{}); got != "hello" {
			t.Fatalf("with a certificate that comes late: %v", err)
		}
	})
}
