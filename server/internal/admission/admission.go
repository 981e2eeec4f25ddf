// Package admission is the servers' side of attested joining. It checks who a new client is, ties its
// name to that identity, and gives it what a member needs.
package admission

import (
	"context"
	"crypto/rand"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/attest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/throttle"
	"example.com/muster/server/autoca"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// Settings are what the server's config says.
type Settings struct {
	Enabled bool
	// Static checks the JWTs of clients that name no auth method. It is nil if there is none.
	Static     *model.ACLAuthMethod
	Assertions []string
	AllowReuse bool
	// Offer returns what every client gets, but for the clients' CA.
	Offer func() calls.AttestOffer
}

// Options connect a Desk to its server.
type Options struct {
	Settings
	Datacenter string
	CA         autoca.Options
	// Method finds an auth method, or nil.
	Method     func(r db.Reader, name string) *model.ACLAuthMethod
	Configured func(method string) bool
	Verifiers  *authmethod.Verifiers
	// Members lists the servers, and the member with a name in any letter case.
	Members    func(node string) []gossip.Member
	GossipKeys func() [][]byte
	Allowed    gossip.Networks
	Logger     hclog.Logger
}

// Desk admits clients.
type Desk struct {
	opts     Options
	nonces   nonces
	throttle *throttle.Throttle
}

// Register adds the calls. Unless o.Enabled, those for clients say what to turn on.
func Register(d *dispatch.Dispatcher, o Options) *Desk {
	desk := &Desk{
		opts: o, nonces: nonces{key: []byte(rand.Text())},
		throttle: throttle.New("attempts to join", throttle.Limits{Rate: 5, Burst: 20, AtOnce: 32, Timeout: 12 * time.Second}),
	}
	const why = "a new client has nothing yet, and is given nothing without a proof"
	dispatch.Live(d, calls.AttestBegin, dispatch.Open[calls.AttestBeginRequest](why).WithoutCertificate(), desk.begin)
	dispatch.Write(d, calls.AttestAdmit, dispatch.Open[calls.AttestRequest](why).WithoutCertificate(), desk.admit)
	registerOperator(d)
	return desk
}

func denied(format string, args ...any) error {
	return rpc.Errorf(rpc.Denied, "Permission denied: "+format, args...)
}

func (d *Desk) check(node string) error {
	switch {
	case !d.opts.Enabled:
		return denied("Auto Config is disabled on the leader; give every server cluster_secret_file, or auto_config.authorization.enabled")
	case !attest.ValidName(node):
		return rpc.Errorf(rpc.Invalid, "node_name must be 1 to 128 letters, digits, dots, hyphens or underscores")
	}
	return nil
}

func (d *Desk) begin(_ context.Context, c *dispatch.Context, q calls.AttestBeginRequest) (out calls.AttestChallenge, _ error) {
	if err := d.check(q.Node); err != nil {
		return out, err
	}
	held := state.AdmissionOf(c.View, q.Node)
	out.Nonce = d.nonces.issue(q.Node, held.Index(), time.Now())
	if m := d.opts.Method(c.View, q.AuthMethod); m != nil {
		if out.MethodType = m.Type; m.Type == model.ACLAuthAWS {
			aws, _ := m.Config.AWS() // a config that cannot be read is reported when the proof is checked
			out.ServerID, out.EntityDetails = aws.ServerIDHeaderValue, aws.EnableIAMEntityDetails
		}
	} else if d.opts.Configured(q.AuthMethod) {
		// This code makes the pipeline hold the call.
		return out, rpc.Errorf(rpc.NoLeader, "No cluster leader has installed the auth method %q yet", q.AuthMethod)
	}
	if held.Stands(c.View, q.Key) {
		offer := d.opts.Offer()
		if ca := state.AutoEncryptCA(c.View); ca != nil {
			offer.ClientCA = ca.Cert
		}
		out.Admitted, out.Offer, out.Keys = held.Index(), digestOf(offer), attest.KeysDigest(d.opts.GossipKeys())
	}
	return out, nil
}

func digestOf(offer calls.AttestOffer) rpc.Digest {
	data, _ := codec.Encode(&offer) // this type always encodes
	return rpc.DigestOf(data)
}

func (d *Desk) admit(ctx context.Context, c *dispatch.Context, q calls.AttestRequest) (sealed []byte, err error) {
	var s calls.AttestStatement
	var args state.AdmitArgs
	err = d.throttle.Do(ctx, c.Agent(), func(ctx context.Context) (err error) {
		if s, err = attest.Verify(q); err != nil {
			return rpc.Errorf(rpc.Invalid, "%v", err)
		}
		if args, err = d.judge(ctx, c.View, q, s, c.Agent()); rpc.Is(err, rpc.Denied) {
			d.opts.Logger.Warn("refused a client", "node", s.Node, "from", c.Agent().String(), "error", err)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	grant, err := d.grant(ctx, c, s, args)
	if err != nil {
		return nil, err
	}
	level := hclog.Info
	if args.Renewal {
		level = hclog.Debug
	}
	d.opts.Logger.Log(level, "admitted a client", "node", s.Node, "from", c.Agent().String(), "method", args.Method, "subject", args.Subject)
	return attest.Seal(q, s, grant)
}

// judge decides on a signed statement. The cheap checks come first, since a proof may cost a call to another service.
func (d *Desk) judge(ctx context.Context, v *db.View, q calls.AttestRequest, s calls.AttestStatement, from netip.Addr) (args state.AdmitArgs, err error) {
	if err := d.check(s.Node); err != nil {
		return args, err
	}
	if f := d.opts.Allowed.Check(from, false); f != nil {
		return args, denied("%v", f)
	}
	held := state.AdmissionOf(v, s.Node)
	if !d.nonces.good(s.Nonce, s.Node, held.Index(), time.Now()) {
		return args, state.ErrAdmissionRaced
	}
	switch {
	case q.Proof != "":
		args, err = d.identify(ctx, v, q, s, from)
	case held.Stands(v, s.Key):
		args = state.AdmitArgs{Admission: *held, Renewal: true}
	default:
		err = state.ErrAdmissionRaced
	}
	if err != nil {
		return args, err
	}
	args.Node, args.Key, args.Address, args.AccessorID, args.Replaces = s.Node, s.Key, from.String(), "", held.Index()
	args.NodeID, args.Advertised = s.NodeID, s.Advertised
	if owner := state.NodeByID(v, s.NodeID); owner != nil {
		if err := mayTakeID(args.Admission, owner, state.AdmissionOf(v, owner.Node)); err != nil {
			return args, err
		}
	}
	return args, mayTakeName(args.Admission, held, state.NodeByName(v, s.Node), d.opts.Members(s.Node))
}

func (d *Desk) grant(ctx context.Context, c *dispatch.Context, s calls.AttestStatement, args state.AdmitArgs) (g calls.AttestGrant, _ error) {
	issued, err := d.opts.CA.Issue(ctx, c, calls.AutoEncryptRequest{Node: s.Node, PublicKey: s.Key, DNSNames: s.DNSNames, IPs: s.IPs})
	if err != nil {
		return g, err
	}
	if args.ExpirationTime, err = pki.Verify(issued.CA, issued.Cert); err != nil {
		return g, err
	}
	g.Cert, g.Offer = issued.Cert, d.opts.Offer()
	if g.Offer.ClientCA = issued.CA; g.Offer.ACL.Enabled {
		args.Token = &model.ACLToken{AccessorID: newID(), SecretID: newID(), Description: `Auto Config Token for Node "` + s.Node + `"`, Local: true}
		args.Token.NodeIdentities = []model.ACLNodeIdentity{{NodeName: s.Node, Datacenter: d.opts.Datacenter}}
		if g.AgentToken = args.Token.SecretID; args.MethodIndex != 0 {
			args.Token.AuthMethod = args.Method
		}
	}
	g.Index, err = state.Admit.Run(ctx, c.Log, args)
	g.OfferDigest, g.GossipKeys = digestOf(g.Offer), d.opts.GossipKeys()
	return g, err
}

func newID() string {
	id, _ := uuid.GenerateUUID() // crypto/rand does not fail
	return id
}

// Reap removes what has expired, for as long as this server leads.
func (d *Desk) Reap(ctx context.Context, store *state.Store, log state.Log) error {
	for notify.Sleep(ctx, time.Minute, nil) {
		for now := time.Now(); state.AdmissionsDue(store.View().Untracked(), now); {
			if _, err := state.AdmissionsReap.Run(ctx, log, now); err != nil {
				return err
			}
		}
	}
	return nil
}
