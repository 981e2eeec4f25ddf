package autoconfig

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"example.com/muster/internal/attest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
)

// proofError is the servers' answer to a proof.
type proofError struct {
	proof string
	err   error
}

func (e *proofError) Error() string { return e.err.Error() }
func (e *proofError) Unwrap() error { return e.err }

func unknownToken(err error) bool { return strings.HasPrefix(err.Error(), "ACL not found") }

// attest asks the leader how this node stands, and gets a new grant if the one that it has is missing or stale.
func (c *Client) attest(ctx context.Context, via rpc.Caller) error {
	o := c.opts
	public, err := x509.MarshalPKIXPublicKey(c.key.Public())
	if err != nil {
		return err
	}
	challenge, _, err := calls.AttestBegin.Call(ctx, via, rpc.Options{}, calls.AttestBeginRequest{Node: o.Node, AuthMethod: o.AuthMethod, Key: public})
	if err != nil || c.fresh(challenge) {
		return err
	}
	q, open, err := attest.Sign(calls.AttestStatement{
		Nonce: challenge.Nonce, Node: o.Node, NodeID: o.NodeID, Advertised: o.Advertised, AuthMethod: o.AuthMethod, DNSNames: o.DNSNames, IPs: o.IPs,
	}, c.key)
	if err != nil {
		return err
	}
	shown := "the key that it was admitted with"
	if challenge.Admitted == 0 {
		if q.Proof, shown, err = o.make(ctx, challenge, attest.Challenge(q)); err != nil {
			return err
		}
		// A one-use proof must not be spent on a key that a restart would forget.
		if err := c.save(func(s *saved) { s.Proof = shown }); err != nil {
			return fault.New(fault.ProofUnavailable, "this node's key cannot be saved: %v", err).Fix("make the data directory writable")
		}
	}
	sealed, err := calls.AttestAdmit.Call(ctx, via, rpc.Options{}, q)
	if err != nil {
		return &proofError{shown, err}
	}
	grant, err := open(sealed)
	if err != nil {
		return fmt.Errorf("the reply cannot be read: %w", err)
	}
	return c.accept(grant, shown)
}

// fresh reports whether a new grant would bring nothing that matters.
func (c *Client) fresh(now calls.AttestChallenge) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.saved.Grant
	return g != nil && now.Admitted == g.Index && now.Offer == g.OfferDigest && time.Now().Before(c.renewAt) &&
		now.Keys == attest.KeysDigest(c.opts.Keys.Ring.GetKeys())
}

func (c *Client) accept(g calls.AttestGrant, shown string) error {
	obtained, log := time.Now().UTC(), c.opts.Logger
	// Rejections so far were of the certificate being replaced.
	select {
	case <-c.opts.TLS.AutoCertRejected():
	default:
	}
	if err := c.install(g, obtained, true); err != nil {
		return fault.New(fault.TLSFailed, "the certificate that the servers gave is unusable: %v", err).Fix("correct the clocks of this machine and the servers")
	}
	if err := c.opts.Keys.Replace(g.GossipKeys); err != nil {
		log.Warn("the gossip keys are not all in place", "error", err)
	}
	encrypted := len(g.GossipKeys) > 0
	g.GossipKeys = nil
	err := c.save(func(s *saved) {
		s.NodeID, s.Advertised = c.opts.NodeID, c.opts.Advertised
		s.Grant, s.Obtained, s.Encrypted, s.Trust, s.Asked = &g, obtained, encrypted, c.opts.Trust, c.asked()
	})
	if err == nil {
		err = c.opts.Dir.WriteFile(CAFile, []byte(g.Offer.ClientCA))
	}
	if err != nil {
		log.Warn("the grant could not be saved, so a restart will ask for another", "error", err)
	}
	c.node.LAN().Admit()
	c.reconnect()
	c.installed.Fire()
	log.Info("admitted", "proof", shown, "renew_at", c.renewAt.Format(time.RFC3339))
	return nil
}
