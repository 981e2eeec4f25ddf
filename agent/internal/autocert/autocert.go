// Package autocert is a client's side of auto_encrypt: it obtains, keeps and renews its certificate.
//
// Wiring, on a client with auto_encrypt.tls (and tlsconf.Options.AutoTLS):
//
//	m := autocert.New(autocert.Options{…}) // installs a saved certificate
//	go m.Run(ctx)
//
// OnCertificate must make later calls use new connections, since a server judges a connection by
// the certificate that it was opened with. Report Err as the join reason tls_failed.
package autocert

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
)

const (
	stateFile = "auto-encrypt/state.json"
	// CAFile holds the CA's certificate, for programs that call this agent over HTTPS.
	CAFile = "auto-encrypt/ca.pem"

	callTimeout = 15 * time.Second
	firstRetry  = 100 * time.Millisecond
	lastRetry   = 5 * time.Second
	// A server that keeps rejecting good certificates causes renewals at most this often.
	lastRejectPause = time.Minute
)

// Options configure a Manager.
type Options struct {
	RPC      rpc.Caller
	TLS      *tlsconf.Configurator
	Dir      *datadir.Dir
	Node     string
	DNSNames []string
	IPs      []netip.Addr
	// Token returns the agent's token, and TokenChanged a channel that is closed when it may have changed.
	Token        func() string
	TokenChanged func() <-chan struct{}
	// OnCertificate is called by Run after it has installed a certificate.
	OnCertificate func()
	// Hold is how long Call waits for a certificate.
	Hold   time.Duration
	Logger hclog.Logger
}

// saved is the content of stateFile.
type saved struct {
	pki.Pair
	DNSNames []string
	IPs      []netip.Addr
	Obtained time.Time
}

// Manager keeps one certificate valid.
type Manager struct {
	opts Options
	// renewAt belongs to Run once New has returned.
	renewAt time.Time
	// installed fires once calls go out with a new certificate.
	installed notify.Signal

	mu       sync.Mutex
	notAfter time.Time
	err      error
}

// New returns a Manager, having installed the saved certificate if that is still good.
func New(opts Options) *Manager {
	m := &Manager{opts: opts}
	var s saved
	data, err := opts.Dir.ReadFile(stateFile)
	if err == nil && json.Unmarshal(data, &s) != nil {
		err = errors.New("the file is damaged")
	}
	if err == nil {
		err = m.install(s)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		opts.Logger.Info("the saved auto_encrypt certificate will be replaced", "reason", err)
	}
	if !slices.Equal(s.DNSNames, opts.DNSNames) || !slices.Equal(s.IPs, opts.IPs) {
		m.renewAt = time.Time{}
	}
	return m
}

// Ready reports whether a certificate that has not expired is installed.
func (m *Manager) Ready() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().Before(m.notAfter)
}

// Err returns why the last attempt failed, or nil. It wraps the call's error.
func (m *Manager) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// Call passes req on. If a server turns it away for want of a certificate, which means that it had
// no effect, Call waits for one and sends it again.
func (m *Manager) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	for giveUp := time.Now().Add(m.opts.Hold); ; {
		installed := m.installed.C()
		resp, err := m.opts.RPC.Call(ctx, req)
		if !rpc.Is(err, rpc.Denied) || !tlsconf.LacksCertificate(err) {
			return resp, err
		}
		if !wait(ctx, time.Until(giveUp), installed) {
			// Not Denied: the caller's token is not at fault.
			return nil, rpc.Errorf(rpc.Unreachable, "this agent has no certificate from auto_encrypt yet; 'agent info' says why under retry_join_lan")
		}
	}
}

// Run renews the certificate until ctx ends.
func (m *Manager) Run(ctx context.Context) error {
	var lastReject time.Time
	var rejectPause time.Duration
	for ctx.Err() == nil {
		if time.Now().Before(m.renewAt) {
			// Timers stand still while a machine sleeps, so the wall clock is read every minute.
			if !wait(ctx, min(time.Until(m.renewAt), time.Minute), m.opts.TLS.AutoCertRejected()) {
				continue
			}
			if time.Since(lastReject) > 2*lastRejectPause {
				rejectPause = firstRetry
			}
			wait(ctx, rejectPause, nil)
			lastReject, rejectPause = time.Now(), min(2*rejectPause, lastRejectPause)
		}
		m.renew(ctx)
	}
	return nil
}

// renew tries until it succeeds or ctx ends.
func (m *Manager) renew(ctx context.Context) {
	for retry := firstRetry; ctx.Err() == nil; retry = min(2*retry, lastRetry) {
		changed := m.opts.TokenChanged()
		err := m.obtain(ctx)
		if ctx.Err() != nil {
			return
		}
		m.mu.Lock()
		previous := m.err
		m.err = err
		m.mu.Unlock()
		if err == nil {
			return
		}
		// Until the cluster has formed there is nobody to ask, which the join status already says.
		level := hclog.Warn
		if (previous != nil && previous.Error() == err.Error()) || rpc.Is(err, rpc.NoLeader) || rpc.Is(err, rpc.Unreachable) {
			level = hclog.Debug
		}
		m.opts.Logger.Log(level, "no certificate yet; trying again", "error", err)
		wait(ctx, retry/2+rand.N(retry/2), changed)
	}
}

func (m *Manager) obtain(ctx context.Context) error {
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return err
	}
	q := calls.AutoEncryptRequest{Node: m.opts.Node, DNSNames: m.opts.DNSNames}
	if q.PublicKey, err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
		return err
	}
	for _, ip := range m.opts.IPs {
		q.IPs = append(q.IPs, ip.String())
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	got, err := calls.AutoEncryptSign.Call(ctx, m.opts.RPC, rpc.Options{Token: m.opts.Token()}, q)
	if rpc.Is(err, rpc.Denied) {
		return fmt.Errorf("auto_encrypt: %w; set acl.tokens.agent to a token with node:write on %q", err, m.opts.Node)
	}
	if err != nil {
		return fmt.Errorf("auto_encrypt: %w", err)
	}
	s := saved{Pair: pki.Pair{Cert: got.Cert, Key: keyPEM}, DNSNames: m.opts.DNSNames, IPs: m.opts.IPs, Obtained: time.Now().UTC()}
	// Rejections so far were of the certificate being replaced.
	select {
	case <-m.opts.TLS.AutoCertRejected():
	default:
	}
	if err := m.install(s); err != nil {
		return fmt.Errorf("auto_encrypt: the new certificate is unusable: %w", err)
	}
	m.opts.OnCertificate()
	m.installed.Fire()
	m.opts.Logger.Info("obtained a certificate through auto_encrypt", "renew_at", m.renewAt.Format(time.RFC3339))
	data, err := json.Marshal(s)
	if err := errors.Join(err, m.opts.Dir.WriteFile(stateFile, data), m.opts.Dir.WriteFile(CAFile, []byte(got.CA))); err != nil {
		m.opts.Logger.Warn("the certificate could not be saved, so a restart will ask for another", "error", err)
	}
	return nil
}

func (m *Manager) install(s saved) error {
	cert, err := s.TLS()
	if err != nil {
		return err
	}
	notAfter := cert.Leaf.NotAfter
	if !time.Now().Before(notAfter) || !s.Obtained.Before(notAfter) {
		return fmt.Errorf("by this machine's clock it expired at %s", notAfter.Format(time.RFC3339))
	}
	// Clients that started together must not all renew together.
	life := notAfter.Sub(s.Obtained)
	m.renewAt = s.Obtained.Add(life/2 + rand.N(life/5+1))
	m.opts.TLS.SetAutoCert(cert)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notAfter = notAfter
	return nil
}

// wait reports whether wake cut it short.
func wait(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-wake:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}
