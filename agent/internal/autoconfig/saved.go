package autoconfig

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/pki"
)

// The files, in the data directory.
const (
	StateFile   = "auto-config/state.json"
	KeyringFile = "auto-config/keyring"
	// CAFile holds the certificate of the clients' CA, for programs that call this agent over HTTPS.
	CAFile = "auto-config/ca.pem"
)

// saved is the content of StateFile.
type saved struct {
	// Node is the name that Key was made for. A copy of the folder under another name is another node.
	Node, Key string
	// Proof describes the last one that was sent.
	Proof string
	// Grant lacks the gossip keys, which have a file of their own. Encrypted says that there are some.
	Grant     *calls.AttestGrant
	Encrypted bool
	Obtained  time.Time
	// These are the settings under which the grant was obtained.
	NodeID, Advertised, Trust, Asked string
}

func (c *Client) asked() string { return fmt.Sprint(c.opts.DNSNames, c.opts.IPs) }

func (c *Client) load() (err error) {
	var s saved
	data, err := c.opts.Dir.ReadFile(StateFile)
	// A JSON error could quote part of a secret.
	if err == nil && json.Unmarshal(data, &s) != nil {
		err = errors.New("the file is damaged")
	}
	if err == nil && s.Node != c.opts.Node {
		err = fmt.Errorf("it is for the node %q", s.Node)
	}
	if block, _ := pem.Decode([]byte(s.Key)); err == nil && block == nil {
		err = errors.New("it holds no key")
	} else if err == nil {
		c.key, err = x509.ParseECPrivateKey(block.Bytes)
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			c.opts.Logger.Warn("ignoring what auto_config saved; this node will attest afresh", "file", c.opts.Dir.Join(StateFile), "reason", err)
		}
		c.saved = saved{Node: c.opts.Node}
		c.key, c.saved.Key, err = pki.NewKey()
		return err
	}
	c.saved = s
	// Without its keys the pool would speak in plain text. The node's key still stands, so this costs no proof.
	keyless := s.Encrypted && len(c.opts.Keys.Ring.GetKeys()) == 0
	// The servers must hear of a new ID or address before gossip does.
	moved := s.NodeID != c.opts.NodeID || s.Advertised != c.opts.Advertised
	if s.Grant == nil || s.Trust != c.opts.Trust || c.install(*s.Grant, s.Obtained, false) != nil || keyless || moved {
		c.saved.Grant = nil
	} else if s.Asked != c.asked() {
		c.renewAt = time.Time{}
	}
	return nil
}

// save changes what is kept. The change holds in memory even if the disk refuses it.
func (c *Client) save(change func(*saved)) error {
	c.mu.Lock()
	change(&c.saved)
	data, err := json.Marshal(c.saved)
	c.mu.Unlock()
	if err != nil {
		return err
	}
	return c.opts.Dir.WriteFile(StateFile, data)
}

// install puts a grant in force, but for its gossip keys. A saved one is of use even after its certificate has expired.
func (c *Client) install(g calls.AttestGrant, obtained time.Time, justIssued bool) error {
	cert, err := pki.Pair{Cert: g.Cert, Key: c.saved.Key}.TLS()
	if err != nil {
		return err
	}
	life := cert.Leaf.NotAfter.Sub(obtained)
	if life <= 0 && justIssued {
		return fmt.Errorf("by this machine's clock it expired at %s", cert.Leaf.NotAfter.Format(time.RFC3339))
	}
	// Servers may have no CA file at all, and be known by a pin.
	cas, _ := pki.ParseCertificates(g.Offer.ServerCAs)
	c.opts.TLS.SetLearnedCAs(cas)
	c.opts.TLS.SetAutoCert(cert)
	c.mu.Lock()
	// Clients that started together must not all renew together.
	c.notAfter, c.renewAt = cert.Leaf.NotAfter, obtained.Add(life/2+rand.N(max(life/5, 1)))
	c.mu.Unlock()
	c.opts.OnGrant(g)
	return nil
}
