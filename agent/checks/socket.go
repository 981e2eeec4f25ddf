package checks

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"time"

	"example.com/muster/internal/model"
)

// dial connects, with TLS if conf is set. Reads and writes end with ctx.
func dial(ctx context.Context, network, address string, conf *tls.Config) (conn net.Conn, err error) {
	if conf != nil {
		conn, err = (&tls.Dialer{Config: conf}).DialContext(ctx, network, address)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
	}
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	}
	return conn, err
}

// bindDials ties a transport's connections to one run. Left alone, net/http
// lets a dial or a handshake outlive its request, and a stuck service would
// collect one more connection with every run.
func bindDials(ctx context.Context, transport *http.Transport) (closeAll func()) {
	ctx, cancel := context.WithCancel(ctx)
	transport.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	return func() {
		transport.CloseIdleConnections()
		cancel()
	}
}

func probeTCP(ctx context.Context, def *model.CheckDefinition, opts Options) Result {
	what := "TCP connect " + def.TCP
	var conf *tls.Config
	if def.TCPUseTLS {
		what, conf = "TCP+TLS connect "+def.TCP, opts.tlsConfig(def)
	}
	conn, err := dial(ctx, "tcp", def.TCP, conf)
	if err != nil {
		return critical("%s: %v", what, explain(ctx, err))
	}
	_ = conn.Close()
	return passing("%s: Success", what)
}

// probeUDP fails only on a refusal: many UDP services never answer.
func probeUDP(ctx context.Context, def *model.CheckDefinition, _ Options) Result {
	conn, err := dial(ctx, "udp", def.UDP, nil)
	if err != nil {
		return critical("UDP connect %s: %v", def.UDP, explain(ctx, err))
	}
	defer conn.Close()
	reportRefusals(conn.(*net.UDPConn))
	if _, err := conn.Write([]byte(userAgent)); err != nil {
		return critical("UDP connect %s: %v", def.UDP, explain(ctx, err))
	}
	// Windows fails a read whose buffer is smaller than the datagram.
	switch _, err := conn.Read(make([]byte, 64<<10)); {
	case err == nil:
		return passing("UDP connect %s: Success", def.UDP)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return passing("UDP connect %s: no reply and no refusal", def.UDP)
	default:
		return critical("UDP connect %s: %v", def.UDP, err)
	}
}
