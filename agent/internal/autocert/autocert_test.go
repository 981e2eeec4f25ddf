package autocert

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/server/autoca"
	"example.com/muster/server/servertest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestLifeOfACertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := func(text string) string {
			name := filepath.Join(t.TempDir(), "pem")
			must(0, os.WriteFile(name, []byte(text), 0o600))
			return name
		}
		year := time.Now().AddDate(1, 0, 0)
		ca := must(pki.NewCA(pki.CAOptions{Name: "test", NotAfter: year}))
		cert := must(ca.Issue(pki.Leaf{DNSNames: []string{"server.dc1.consul"}, NotAfter: year}))
		protocol := tlsconf.Protocol{CAFile: file(ca.Cert), VerifyServerHostname: true}
		clientOptions := tlsconf.Options{InternalRPC: protocol, Datacenter: "dc1", AutoTLS: true}
		protocol.CertFile, protocol.KeyFile, protocol.VerifyIncoming = file(cert.Cert), file(cert.Key), true

		var cluster atomic.Pointer[servertest.Server]
		var serverTLS, clientTLS *tlsconf.Configurator
		build := func(enabled bool) {
			s, conf := servertest.New(nil), must(tlsconf.New(tlsconf.Options{InternalRPC: protocol, Datacenter: "dc1"}))
			autoca.Register(s.Dispatcher, autoca.Options{Enabled: enabled, Datacenter: "dc1"})
			go func() { _ = autoca.Trust(t.Context(), s.Store, conf.SetAutoCAs) }()
			serverTLS = conf
			cluster.Store(s)
		}
		dir := datadir.Memory()
		var obtained atomic.Int32
		start := func(names ...string) (m *Manager, stop func()) {
			clientTLS = must(tlsconf.New(clientOptions))
			m = New(Options{
				RPC: rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
					return cluster.Load().Call(ctx, req)
				}),
				TLS: clientTLS, Dir: dir, Node: "n1", DNSNames: names, Logger: hclog.NewNullLogger(),
				Token: func() string { return "" }, TokenChanged: func() <-chan struct{} { return nil }, OnCertificate: func() { obtained.Add(1) },
			})
			ctx, cancel := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			wg.Go(func() { _ = m.Run(ctx) })
			return m, func() { cancel(); wg.Wait() }
		}
		after := func(d time.Duration, what string, verified bool, count int32) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			a, b := net.Pipe()
			defer a.Close()
			client, conn := tls.Client(b, clientTLS.OutgoingRPC("")), tls.Server(a, serverTLS.IncomingRPC())
			go func() { _, _ = io.Copy(io.Discard, client) }()
			err := conn.Handshake()
			state := conn.ConnectionState()
			if err != nil || (len(state.VerifiedChains) > 0) != verified || serverTLS.MayActAsServer(state) || obtained.Load() != count {
				t.Fatalf("%s: error %v, %d chains, %d certificates obtained", what, err, len(state.VerifiedChains), obtained.Load())
			}
		}

		build(false)
		m, stop := start()
		after(time.Minute, "servers refuse", false, 0)
		if m.Ready() || !strings.Contains(m.Err().Error(), "allow_tls") {
			t.Fatal(m.Err())
		}
		build(true)
		after(lastRetry, "first certificate", true, 1)
		if !m.Ready() || m.Err() != nil {
			t.Fatal(m.Err())
		}
		stop()
		_, stop = start()
		after(time.Hour, "restart", true, 1)
		after(52*time.Hour, "renewal", true, 2)
		build(true)
		after(0, "rebuilt cluster", false, 2)
		after(time.Second, "its new CA", true, 3)
		stop()
		_, stop = start("web.example.com")
		after(0, "new names", true, 4)
		stop()
		must(0, dir.WriteFile(stateFile, []byte("{")))
		_, stop = start()
		after(0, "damaged file", true, 5)
		stop()
	})
}
