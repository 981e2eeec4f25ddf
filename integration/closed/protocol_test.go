package closed

import (
	"context"
	"crypto"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/attest"
	"example.com/muster/internal/awsproof"
	"example.com/muster/internal/awsproof/stsmock"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

// caller speaks the protocol by hand, from an address of its own.
type caller struct {
	rpc.Caller
	t      *testing.T
	tls    *tlsconf.Configurator
	dialer *transport.Dialer
	key    crypto.Signer
	keyPEM string
}

func (c *cluster) caller(t *testing.T, to *harness.Node) *caller {
	tls, err := tlsconf.New(tlsconf.Options{Attested: true, Pins: []string{c.pin}, Datacenter: "dc1"})
	must(t, err)
	key, keyPEM, err := pki.NewKey()
	must(t, err)
	dialer := &transport.Dialer{Bind: c.NextIP(), TLS: tls, Self: func() transport.Identity { return transport.Identity{Datacenter: "dc1"} }}
	conns := transport.NewPool(dialer)
	t.Cleanup(conns.Close)
	return &caller{conns.To(transport.Target{Addr: netip.AddrPortFrom(to.IP, 8300)}), t, tls, dialer, key, keyPEM}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *caller) request(s calls.AttestStatement) (calls.AttestRequest, attest.Opener) {
	challenge, _, err := calls.AttestBegin.Call(c.t.Context(), c, rpc.Options{}, calls.AttestBeginRequest{Node: s.Node})
	must(c.t, err)
	s.Nonce = challenge.Nonce
	q, open, err := attest.Sign(s, c.key)
	must(c.t, err)
	return q, open
}

func (c *caller) send(q calls.AttestRequest, proof string) ([]byte, error) {
	q.Proof = proof
	return calls.AttestAdmit.Call(c.t.Context(), c, rpc.Options{}, q)
}

func (c *caller) wantRefusal(q calls.AttestRequest, proof, why string) {
	c.t.Helper()
	if _, err := c.send(q, proof); err == nil || !strings.Contains(err.Error(), why) {
		c.t.Errorf("want a refusal with %q, and got %v", why, err)
	}
}

func TestTheServersRefuseWhatTheyShould(t *testing.T) {
	t.Parallel()
	sts := stsmock.New(t)
	c := form(t, 3, awsMethod(sts, instance(ourAccount, ""), "*"))
	leader, followers := harness.Leader(c.servers...)
	leader.WaitVoters(c.servers...)
	harness.Eventually(t, "the rule", func() error {
		rules, err := harness.Get[[]struct{}](leader, "/v1/acl/binding-rules")
		return harness.Expect(len(rules) == 1, "%v", err)
	})
	sign := func(q calls.AttestRequest) string {
		keys := sts.Add(instance(ourAccount, "i-1"))
		proof, err := awsproof.Sign(context.Background(), awsproof.Options{
			Challenge: attest.Challenge(q), Region: "us-east-1", ServerID: "muster", AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken,
		})
		must(t, err)
		return proof
	}

	t.Run("a replayed proof", func(t *testing.T) {
		owner, thief := c.caller(t, followers[0]), c.caller(t, followers[1])
		statement := calls.AttestStatement{Node: "replay", AuthMethod: "ec2"}
		q, open := owner.request(statement)
		proof := sign(q)
		own, openOwn := thief.request(statement)
		thief.wantRefusal(own, proof, "Permission denied")
		thief.wantRefusal(calls.AttestRequest{Statement: q.Statement, Signature: own.Signature}, proof, "not signed")
		// Winning the race with the whole request brings a reply that only the owner can read.
		sealed, err := thief.send(q, proof)
		must(t, err)
		if _, err := openOwn(sealed); err == nil {
			t.Error("the thief can read the grant")
		}
		if g, err := open(sealed); err != nil || g.AgentToken == "" || strings.Contains(string(sealed), g.AgentToken) {
			t.Errorf("the owner reads %v", err)
		}
		owner.wantRefusal(q, proof, "has been used")
		leader.CLI("admission", "revoke", "replay")
		owner.wantRefusal(q, proof, "has been used")
		again, _ := owner.request(statement)
		owner.wantRefusal(again, "", "ask for another")
		if r := leader.HTTP("POST", "/v1/acl/login", fmt.Sprintf(`{"AuthMethod":"ec2","BearerToken":%q}`, proof)); r.Status == 200 {
			t.Error("a proof for joining works for login")
		}
	})

	t.Run("racing uses of a join token", func(t *testing.T) {
		token := c.joinToken("-uses=2", "-node=vm-*")
		var wg sync.WaitGroup
		var won atomic.Int32
		start := make(chan struct{})
		for i := range 12 {
			racer := c.caller(t, c.servers[i%3])
			q, _ := racer.request(calls.AttestStatement{Node: fmt.Sprint("vm-", i)})
			wg.Go(func() {
				<-start
				if _, err := racer.send(q, token); err == nil {
					won.Add(1)
				} else if !strings.Contains(err.Error(), "no uses left") {
					t.Error(err)
				}
			})
		}
		close(start)
		if wg.Wait(); won.Load() != 2 {
			t.Errorf("a token of 2 uses admitted %d", won.Load())
		}
	})

	t.Run("join tokens that do not fit", func(t *testing.T) {
		who := c.caller(t, leader)
		q, _ := who.request(calls.AttestStatement{Node: "db-1"})
		who.wantRefusal(q, c.joinToken("-node=vm-*"), "admits only")
		who.wantRefusal(q, c.joinToken("-ttl=1ns"), "expired")
		who.wantRefusal(q, c.joinToken()+"A", "no such join token")
	})

	t.Run("a server's name or certificate", func(t *testing.T) {
		who, token := c.caller(t, followers[0]), c.joinToken()
		leader.HTTP("PUT", "/v1/catalog/register", `{"Node":"external","Address":"192.0.2.1"}`)
		for why, s := range map[string]calls.AttestStatement{
			`"S2" is a server's name`: {Node: "S2"}, "belongs to the node at 192.0.2.1": {Node: "External"},
			"which no client may have": {Node: "n", DNSNames: []string{"Server.dc1.consul."}}, "wildcards": {Node: "n", DNSNames: []string{"*.dc1.consul"}},
		} {
			q, _ := who.request(s)
			who.wantRefusal(q, token, why)
		}
		if _, _, err := calls.AttestBegin.Call(t.Context(), who, rpc.Options{}, calls.AttestBeginRequest{Node: `a" or "1`}); !rpc.Is(err, rpc.Invalid) {
			t.Errorf("a name with quotes: %v", err)
		}
		if _, _, err := calls.KVGet.Call(t.Context(), who, rpc.Options{Token: c.token}, "a"); !tlsconf.LacksCertificate(err) {
			t.Errorf("a read with no certificate: %v", err)
		}
		// The refusals have not spent the token.
		q, open := who.request(calls.AttestStatement{Node: "server.dc1.consul"})
		sealed, err := who.send(q, token)
		must(t, err)
		g, err := open(sealed)
		must(t, err)
		cert, err := pki.Pair{Cert: g.Cert, Key: who.keyPEM}.TLS()
		must(t, err)
		if cert.Leaf.VerifyHostname("server.dc1.consul") == nil {
			t.Error("the certificate has a server's name")
		}
		who.tls.SetAutoCert(cert)
		target := transport.Target{Addr: netip.AddrPortFrom(leader.IP, 8300)}
		conns := transport.NewPool(who.dialer)
		defer conns.Close()
		if _, err := calls.ServerKeys.Call(t.Context(), conns.To(target), rpc.None{}); !rpc.Is(err, rpc.Denied) {
			t.Errorf("a client asks for the servers' keys: %v", err)
		}
		posing := *who.dialer
		posing.Self = func() transport.Identity { return transport.Identity{Datacenter: "dc1", RaftID: "another"} }
		if posing.Probe(t.Context(), target) == nil {
			t.Error("a client's certificate passes for a server's")
		}
	})

	t.Run("a flood", func(t *testing.T) {
		who := c.caller(t, leader)
		harness.Eventually(t, "a refusal for the rate", func() error {
			for range 100 {
				if _, err := who.send(calls.AttestRequest{}, "x"); rpc.Shed(err) {
					return nil
				}
			}
			return harness.Expect(false, "all were looked at")
		})
		other := c.caller(t, leader)
		q, _ := other.request(calls.AttestStatement{Node: "calm"})
		_, err := other.send(q, c.joinToken())
		must(t, err)
	})
}
