// Package autoca is the servers' side of auto_encrypt: it signs clients' certificates with a CA that
// is kept in the replicated state and made when the first client asks.
//
// Wiring:
//
//	autoca.Register(d, autoca.Options{…})
//	// On every server with allow_tls, leader or not:
//	go autoca.Trust(ctx, store, tlsConfigurator.SetAutoCAs)
//
// It is not meant for outside programs.
package autoca

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

const (
	defaultLifetime = 72 * time.Hour
	caYears         = 30
	maxNames        = 64
)

// Options configure signing.
type Options struct {
	// Enabled is auto_encrypt.allow_tls.
	Enabled    bool
	Datacenter string
	// Domain defaults to "consul". A final dot is ignored.
	Domain string
	// Lifetime is that of a client's certificate. Zero means 72 hours.
	Lifetime time.Duration
}

// Register adds the signing call. Unless o.Enabled, it says what to turn on.
func Register(d *dispatch.Dispatcher, o Options) {
	rule := dispatch.Needs(func(q calls.AutoEncryptRequest) acl.Need { return acl.Write(acl.Node, q.Node) })
	dispatch.Write(d, calls.AutoEncryptSign, rule.WithoutCertificate(), o.sign)
}

func (o Options) sign(ctx context.Context, c *dispatch.Context, q calls.AutoEncryptRequest) (none calls.AutoEncryptResult, _ error) {
	if !o.Enabled {
		return none, rpc.Errorf(rpc.Unsupported, "the leader does not issue certificates; set auto_encrypt.allow_tls on every server")
	}
	return o.Issue(ctx, c, q)
}

// Issue certifies the key of a client that the caller has checked.
func (o Options) Issue(ctx context.Context, c *dispatch.Context, q calls.AutoEncryptRequest) (none calls.AutoEncryptResult, _ error) {
	o.Domain = strings.ToLower(cmp.Or(strings.Trim(o.Domain, "."), "consul"))
	o.Lifetime = cmp.Or(o.Lifetime, defaultLifetime)
	leaf, err := o.leaf(q)
	if err != nil {
		return none, err
	}
	key, err := x509.ParsePKIXPublicKey(q.PublicKey)
	if public, ok := key.(*ecdsa.PublicKey); err != nil || !ok || public.Params().BitSize < 256 {
		return none, rpc.Errorf(rpc.Invalid, "the public key is not an ECDSA key of at least 256 bits")
	}
	ca := state.AutoEncryptCA(c.View)
	if ca == nil {
		made, err := pki.NewCA(pki.CAOptions{Name: "Muster auto_encrypt CA", NotAfter: time.Now().AddDate(caYears, 0, 0)})
		if err != nil {
			return none, err
		}
		if ca, err = state.AutoEncryptCAInit.Run(ctx, c.Log, made); err != nil {
			return none, err
		}
	}
	cert, err := ca.Sign(leaf, key)
	return calls.AutoEncryptResult{Cert: cert, CA: ca.Cert}, err
}

func (o Options) leaf(q calls.AutoEncryptRequest) (pki.Leaf, error) {
	// The node's name stays out of the certificate: a node may be called anything, even what a server is.
	name := "client." + o.Datacenter + "." + o.Domain
	leaf := pki.Leaf{
		Name: name, DNSNames: []string{name, "localhost"}, NotAfter: time.Now().Add(o.Lifetime),
		IPs: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()},
	}
	if q.Node == "" || len(q.DNSNames)+len(q.IPs) > maxNames {
		return leaf, rpc.Errorf(rpc.Invalid, "a certificate needs a node name, and at most %d entries in dns_san and ip_san", maxNames)
	}
	for _, name := range q.DNSNames {
		name = strings.ToLower(strings.TrimSuffix(name, "."))
		if !hostName(name) {
			return leaf, rpc.Errorf(rpc.Invalid, "dns_san or dns_sans: %.80q is not a host name; wildcards are not allowed", name)
		}
		if o.serverName(name) {
			return leaf, rpc.Errorf(rpc.Invalid, "dns_san or dns_sans: %q is a server's name, which no client may have", name)
		}
		if !slices.Contains(leaf.DNSNames, name) {
			leaf.DNSNames = append(leaf.DNSNames, name)
		}
	}
	for _, text := range q.IPs {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return leaf, rpc.Errorf(rpc.Invalid, "ip_san or ip_sans: %.80q is not an IP address", text)
		}
		if !slices.Contains(leaf.IPs, ip) {
			leaf.IPs = append(leaf.IPs, ip)
		}
	}
	return leaf, nil
}

func hostName(name string) bool {
	return len(name) <= 253 && !slices.Contains(strings.Split(name, "."), "") &&
		strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

// serverName reports whether name is server.<any datacenter>.<domain>, or below one.
func (o Options) serverName(name string) bool {
	rest, inDomain := strings.CutSuffix(name, "."+o.Domain)
	labels := strings.Split(rest, ".")
	return inDomain && len(labels) >= 2 && labels[len(labels)-2] == "server"
}

// Trust passes the CA's certificate to set, now and whenever it changes, until ctx ends.
func Trust(ctx context.Context, store *state.Store, set func([]*x509.Certificate)) error {
	for ctx.Err() == nil {
		v := store.View()
		var cas []*x509.Certificate
		if ca := state.AutoEncryptCA(v); ca != nil {
			var err error
			if cas, err = pki.ParseCertificates(ca.Cert); err != nil {
				return fmt.Errorf("the stored auto_encrypt CA: %w", err)
			}
		}
		set(cas)
		watch := v.Watch()
		select {
		case <-watch.C():
		case <-ctx.Done():
			watch.Stop()
		}
	}
	return nil
}
