package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"example.com/muster/agent/config"
	"example.com/muster/agent/dnsapi"
	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/auditlog"
	"example.com/muster/agent/internal/httpguard"
	"example.com/muster/agent/internal/logging"
	"example.com/muster/agent/watch"
)

// httpGrace is how long a stopping agent lets requests finish. Blocking queries use all of it.
const httpGrace = 500 * time.Millisecond

func (a *Agent) startListeners(context.Context) error {
	api := a.newAPI()
	a.onClose(func() error {
		api.Close()
		return nil
	})
	a.watches = watch.NewSet(watch.InProcess(api), a.log.Named("watch"))
	if err := a.watches.Reload(a.config.Watches); err != nil {
		return err
	}
	a.member.run(a.watches.Run)
	if err := a.startDNS(); err != nil {
		return err
	}
	if err := a.openAudit(); err != nil {
		return err
	}
	return a.startHTTP(api)
}

func (a *Agent) openAudit() error {
	c := a.config.Audit
	if !c.Enabled {
		return nil
	}
	o := auditlog.Options{
		File:         logging.FileOptions{Path: c.Path, Mode: c.Mode, MaxBytes: c.RotateBytes, MaxAge: c.RotateDuration, MaxFiles: c.RotateMaxFiles},
		IncludeReads: c.IncludeReads, Logger: a.log.Named("audit"), Metrics: a.metrics,
	}
	if a.config.ACL.Enabled {
		o.Tokens = a.node
	}
	log, err := auditlog.Open(o)
	if err != nil {
		return err
	}
	a.audit.Store(log)
	a.onClose(log.Close)
	return nil
}

func (a *Agent) startHTTP(api *httpapi.Handler) error {
	c := a.config
	a.guard = httpguard.New(httpguard.Options{
		MaxConnsPerClient: c.Limits.HTTPMaxConnsPerClient, MaxHeaderBytes: c.HTTP.MaxHeaderBytes, HeaderTimeout: c.Limits.HTTPHeaderTimeout,
		HandshakeTimeout: c.Limits.HTTPSHandshakeTimeout, Rates: httpguard.Rates(c.Limits.Requests), BlockEndpoints: c.HTTP.BlockEndpoints,
		AllowWriteFrom: c.HTTP.AllowWriteFrom, ResponseHeaders: c.HTTP.ResponseHeaders, AllowedOrigins: c.HTTP.AllowedOrigins,
		AllowedHosts: c.HTTP.AllowedHosts, Node: c.Node.Name, Domain: c.DNS.Domain, Logger: a.log.Named("http"),
	})
	srv, serving := a.guard.Server(api), newGroup(a.end)
	srv.Handler = api.Traced(srv.Handler, httpapi.Tracing{Audit: a.audit.Load(), Debugging: a.log.Debugging})
	a.onClose(func() error {
		serving.cancel()
		ctx, cancel := context.WithTimeout(context.Background(), httpGrace)
		defer cancel()
		if srv.Shutdown(ctx) != nil {
			_ = srv.Close()
		}
		serving.stop()
		return nil
	})
	serve := func(addrs []config.Listener, key string, secure *tls.Config) error {
		for _, addr := range addrs {
			l, err := listen(addr)
			if err != nil {
				return fmt.Errorf("cannot open the API port: %w; stop what holds it, or change client_addr or ports.%s", err, key)
			}
			if err := restrictSocket(addr.Path, c.Network.UnixSockets); err != nil {
				_ = l.Close()
				return fmt.Errorf("cannot apply unix_sockets to %s: %w", addr.Path, err)
			}
			serving.run(func(context.Context) error { return srv.Serve(a.guard.Listener(l, secure)) })
		}
		return nil
	}
	if len(c.Network.HTTPS) > 0 && a.tls.HTTPS() == nil {
		return errors.New("ports.https is set, but there is no certificate for it; set cert_file and key_file in the tls block")
	}
	return errors.Join(serve(c.Network.HTTP, "http", nil), serve(c.Network.HTTPS, "https", a.tls.HTTPS()))
}

func listen(addr config.Listener) (net.Listener, error) {
	// A socket left by a killed agent would block every later start.
	if info, err := os.Lstat(addr.Path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		if conn, err := net.Dial("unix", addr.Path); err == nil {
			_ = conn.Close()
		} else {
			_ = os.Remove(addr.Path)
		}
	}
	return net.Listen(addr.Network(), addr.String())
}

func (a *Agent) startDNS() error {
	var listeners []dnsapi.Listener
	for _, addr := range a.config.Network.DNS {
		l, err := dnsapi.Listen(addr.String())
		if err != nil {
			for _, open := range listeners {
				_ = open.Close()
			}
			return fmt.Errorf("cannot open the DNS port: %w; stop what holds it, or change client_addr or ports.dns", err)
		}
		listeners = append(listeners, l)
	}
	if len(listeners) == 0 {
		return nil
	}
	o := a.dnsOptions(a.config.DNS)
	o.Listeners = listeners
	server, serving := dnsapi.New(o), newGroup(a.end)
	a.dns.Store(server)
	serving.run(server.Run)
	a.onClose(func() error {
		serving.stop()
		return nil
	})
	return nil
}

// dnsOptions keeps the domains of the start, since the names in certificates depend on them.
func (a *Agent) dnsOptions(d config.DNS) dnsapi.Options {
	c := a.config
	return dnsapi.Options{
		RPC: a.rpc, Datacenter: c.Datacenter, Node: c.Node.Name, Token: a.tokens.DNS,
		TranslateWANAddrs: c.Network.TranslateWANAddrs, Logger: a.log.Named("dns"), Metrics: a.metrics,
		Domain: c.DNS.Domain, AltDomain: c.DNS.AltDomain, Recursors: d.Recursors, RecursorTimeout: d.RecursorTimeout,
		AllowStale: d.AllowStale, MaxStale: d.MaxStale, NodeTTL: d.NodeTTL, ServiceTTL: d.ServiceTTL, EnableTruncate: d.EnableTruncate,
		OnlyPassing: d.OnlyPassing, UDPAnswerLimit: d.UDPAnswerLimit, ARecordLimit: d.ARecordLimit,
		DisableCompression: d.DisableCompression, NodeMetaTXT: d.NodeMetaTXT, SOA: dnsapi.SOA(d.SOA),
	}
}
