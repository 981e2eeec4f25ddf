package calls

import (
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// The calls by which a client enters a closed cluster, in order. They need no token and no certificate.
var (
	AttestHello = rpc.NewDirect[rpc.None, AttestGreeting]("Attest.Hello", capability.V2)
	AttestBegin = rpc.NewRead[AttestBeginRequest, AttestChallenge]("Attest.Begin", capability.V2)
	// AttestAdmit returns an AttestGrant, sealed to the statement's reply key.
	AttestAdmit = rpc.NewWrite[AttestRequest, []byte]("Attest.Admit", capability.V2)
)

// ServerKeys gives a server's gossip keys to another that has proved by its certificate to be one.
var ServerKeys = rpc.NewDirect[rpc.None, Keyrings]("Attest.ServerKeys", capability.V2)

// The operator's calls about admission.
var (
	JoinTokenCreate = rpc.NewWrite[JoinTokenRequest, model.NewJoinToken]("JoinToken.Create", capability.V2)
	JoinTokenList   = rpc.NewRead[rpc.None, []model.JoinToken]("JoinToken.List", capability.V2)
	JoinTokenDelete = rpc.NewWrite[string, bool]("JoinToken.Delete", capability.V2)
	AdmissionList   = rpc.NewRead[rpc.None, []model.Admission]("Admission.List", capability.V2)
	AdmissionRevoke = rpc.NewWrite[string, bool]("Admission.Revoke", capability.V2)
	// NoneRevoked fails while a revoked node is a live member.
	NoneRevoked = rpc.NewRead[rpc.None, rpc.None]("Admission.NoneRevoked", capability.V2)
)

// AttestGreeting is a server's account of itself to a stranger.
type AttestGreeting struct {
	GossipPort uint16
	ClusterID  string
	HasLeader  bool
}

// AttestBeginRequest names the client. Key is its public key, in PKIX DER.
type AttestBeginRequest struct {
	Node, AuthMethod string
	Key              []byte
}

// AttestChallenge says what the leader wants from a client.
type AttestChallenge struct {
	Nonce []byte
	// MethodType is empty if the auth method does not exist. ServerID and EntityDetails are for aws-iam.
	MethodType, ServerID string
	EntityDetails        bool
	// Admitted is the index of this key's admission, if that still stands: the key then needs no other proof.
	Admitted uint64
	// Offer and Keys, set with Admitted, are digests of what a new grant would hold.
	Offer, Keys rpc.Digest
}

// AttestStatement is what a client signs, and what its proof is bound to.
type AttestStatement struct {
	Nonce                    []byte
	Node, NodeID, AuthMethod string
	// Advertised is the IP address that the client gossips as its own.
	Advertised    string
	Key, ReplyKey []byte
	DNSNames, IPs []string
}

// AttestRequest holds an encoded AttestStatement. Proof is empty for a key that is already admitted.
type AttestRequest struct {
	Statement, Signature []byte
	Proof                string
}

// AttestOffer is the part of a grant that every client gets.
type AttestOffer struct {
	// ServerCAs vouch for the servers, and ClientCA for the clients. They are in PEM.
	ServerCAs, ClientCA string
	ACL                 AttestACL
	DNSToken            string
}

// AttestACL is the servers' ACL settings.
type AttestACL struct {
	Enabled                                      bool
	DefaultPolicy, DownPolicy, PrimaryDatacenter string
	TokenTTL                                     time.Duration
}

// AttestGrant is all that a client needs.
type AttestGrant struct {
	Offer       AttestOffer
	OfferDigest rpc.Digest
	Index       uint64
	Cert        string
	AgentToken  string
	// GossipKeys has the primary key first.
	GossipKeys [][]byte
}

// Keyrings holds a server's gossip keys.
type Keyrings struct{ LAN, WAN DatedKeys }

// DatedKeys is one pool's keys, the primary first, and when they last changed.
type DatedKeys struct {
	Keys    [][]byte
	Changed time.Time
	// Settled says that the server's place in the pool shows these to be the right ones.
	Settled bool
	// Primary marks the WAN keys of a working primary datacenter, which needs no other to be right.
	Primary bool
}

// JoinTokenRequest describes a join token to make.
type JoinTokenRequest struct {
	Description, Node string
	Uses              int
	TTL               model.Duration
}
