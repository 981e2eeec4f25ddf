package state

import (
	"bytes"
	"iter"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// admissionDomain uses the command codes 100 to 109.
func admissionDomain() domain {
	return domain{
		tables:   []db.AnyTable{admissions, joinTokens, usedProofs},
		commands: []anyCommand{Admit, AdmissionRevoke, JoinTokenAdd, JoinTokenDelete, AdmissionsReap},
	}
}

// Admission is a node that has attested.
type Admission struct {
	model.Admission
	// Key is the node's public key. It is nil once the admission is revoked: the row then holds no name, and
	// stays for a while so that its index cannot come back.
	Key []byte
	// MethodIndex is the CreateIndex of the auth method, or 0 if none was used.
	MethodIndex uint64
	// NodeID and Advertised are what the node says of itself in gossip.
	NodeID, Advertised string
}

// StoredJoinToken is a join token with the digest of its secret.
type StoredJoinToken struct {
	model.JoinToken
	Digest []byte
}

// UsedProof records who first showed a proof that cannot be bound to a key.
type UsedProof struct {
	ID, Node, Address string
	Key               []byte
	Until             time.Time
}

var (
	admissionsByIdentity = db.NewIndex("admissions by identity", func(a *Admission) []string {
		if a.Key == nil || a.Subject == "" {
			return nil
		}
		return []string{db.Key(a.Method, a.Subject)}
	})

	admissions = db.NewTable("admissions", func(a *Admission) string { return foldName(a.Node) }, admissionsByIdentity).Marking(aclTouch)
	joinTokens = db.NewTable("join-tokens", func(t *StoredJoinToken) string { return t.ID }).Marking(aclTouch)
	usedProofs = db.NewTable("used-proofs", func(p *UsedProof) string { return p.ID })
)

// The commands about admission.
var (
	// Admit records a node, spends its proof and replaces its token, all or nothing. It returns the row's index.
	Admit = newCommand(100, capability.V2, admit)
	// AdmissionRevoke frees a name and deletes the node's token. It reports whether there was anything to revoke.
	AdmissionRevoke = newCommand(101, capability.V2, func(tx *db.Tx, node string) (bool, error) {
		a := AdmissionOf(tx, node)
		if a == nil || a.Key == nil {
			return false, nil
		}
		dropNodeToken(tx, *a, nil)
		return true, nil
	})
	// JoinTokenAdd stores a join token.
	JoinTokenAdd = newCommand(102, capability.V2, func(tx *db.Tx, t StoredJoinToken) (rpc.None, error) {
		if joinTokens.Len(tx) >= maxJoinTokens {
			return rpc.None{}, rpc.Errorf(rpc.Invalid, "there are already %d join tokens; delete some, or make one with several uses", maxJoinTokens)
		}
		joinTokens.Put(tx, &t)
		return rpc.None{}, nil
	})
	// JoinTokenDelete removes a join token, and reports whether it existed.
	JoinTokenDelete = newCommand(103, capability.V2, func(tx *db.Tx, id string) (bool, error) {
		return joinTokens.Delete(tx, id) != nil, nil
	})
	// AdmissionsReap removes what had expired by the given time.
	AdmissionsReap = newCommand(104, capability.V2, func(tx *db.Tx, now time.Time) (rpc.None, error) {
		var batch []func(*db.Tx)
		for remove := range expiredAdmissions(tx, now) {
			if batch = append(batch, remove); len(batch) == aclReapBatch {
				break
			}
		}
		for _, remove := range batch {
			remove(tx)
		}
		return rpc.None{}, nil
	})
)

const (
	maxJoinTokens = 10_000
	maxAdmissions = 200_000
)

// AdmitArgs is an admission that the leader has judged.
type AdmitArgs struct {
	Admission
	// Replaces is the index of the name's row when it was judged, or 0. That is what makes a nonce good for one use.
	Replaces uint64
	// Renewal says that the key was the only proof.
	Renewal bool
	// Token is nil with ACLs off.
	Token *model.ACLToken
	// JoinToken is the ID of one to spend a use of. Proof is one to record.
	JoinToken string
	Proof     *UsedProof
}

// ErrAdmissionRaced means that the name's row changed after the nonce was given.
var ErrAdmissionRaced = rpc.Errorf(rpc.Conflict, "the challenge has been used or has expired; ask for another")

func admit(tx *db.Tx, q AdmitArgs) (uint64, error) {
	old := AdmissionOf(tx, q.Node)
	if old.Index() != q.Replaces || (q.Renewal && !old.Stands(tx, q.Key)) || !q.methodStands(tx) {
		return 0, ErrAdmissionRaced
	}
	if old == nil && admissions.Len(tx) >= maxAdmissions {
		return 0, rpc.Errorf(rpc.Denied, "Permission denied: %d names are held, which is the limit; 'agent admission list' shows by whom", maxAdmissions)
	}
	if q.JoinToken != "" {
		t := JoinTokenByID(tx, q.JoinToken)
		if err := t.Usable(tx.Time()); err != nil {
			return 0, err
		}
		spent := *t
		spent.UsesLeft--
		joinTokens.Put(tx, &spent)
	}
	if q.Proof != nil {
		if err := q.Proof.Check(tx); err != nil {
			return 0, err
		}
		usedProofs.Put(tx, q.Proof)
	}
	if old != nil {
		aclRemove(tx, model.ACLRef{Kind: model.ACLKindToken, ID: old.AccessorID})
	}
	if q.Token != nil {
		if _, err := aclTokenSet(tx, ACLSetArgs[model.ACLToken]{*q.Token, true}); err != nil {
			return 0, err
		}
		q.AccessorID = q.Token.AccessorID
	}
	putAdmission(tx, q.Admission)
	return tx.Index(), nil
}

func putAdmission(tx *db.Tx, a Admission) {
	a.ModifyIndex = tx.Index()
	admissions.Put(tx, &a)
}

// dropNodeToken deletes a node's token, and leaves the node with this key.
func dropNodeToken(tx *db.Tx, a Admission, key []byte) {
	aclRemove(tx, model.ACLRef{Kind: model.ACLKindToken, ID: a.AccessorID})
	a.AccessorID, a.Key = "", key
	putAdmission(tx, a)
}

// admittedNodeLeft deletes the token of a node that has left the catalog. Its key may get another, so that a restart needs no
// proof, unless an operator had deleted the token.
func admittedNodeLeft(tx *db.Tx, node string) {
	switch a := AdmissionOf(tx, node); {
	case a == nil || a.AccessorID == "":
	case a.Stands(tx, a.Key):
		dropNodeToken(tx, *a, a.Key)
	default:
		dropNodeToken(tx, *a, nil)
	}
}

// AdmissionOf returns the row of a node's name, in any letter case, or nil.
func AdmissionOf(r db.Reader, node string) *Admission { return admissions.Get(r, foldName(node)) }

// Admissions yields the rows by name.
func Admissions(r db.Reader) iter.Seq[*Admission] { return admissions.All(r) }

// AnyAdmission reports whether this cluster admits nodes by their identity.
func AnyAdmission(r db.Reader) bool { return admissions.Len(r) > 0 }

// OtherNamesOf counts the names that an identity holds, besides a's own.
func OtherNamesOf(r db.Reader, a Admission) (n int) {
	for other := range admissionsByIdentity.Find(r, a.Method, a.Subject) {
		if foldName(other.Node) != foldName(a.Node) {
			n++
		}
	}
	return n
}

// Index is 0 for no row.
func (a *Admission) Index() uint64 {
	if a == nil {
		return 0
	}
	return a.ModifyIndex
}

// Stands reports whether key is admitted. Deleting the node's token or its auth method ends that. a may be nil.
func (a *Admission) Stands(r db.Reader, key []byte) bool {
	return a != nil && a.Key != nil && bytes.Equal(a.Key, key) && a.methodStands(r) && (a.AccessorID == "" || ACLToken(r, a.AccessorID) != nil)
}

func (a *Admission) methodStands(r db.Reader) bool {
	if a.MethodIndex == 0 {
		return true
	}
	m := ACLAuthMethod(r, a.Method)
	return m != nil && m.CreateIndex == a.MethodIndex
}

// JoinTokenByID returns a join token, or nil.
func JoinTokenByID(r db.Reader, id string) *StoredJoinToken { return joinTokens.Get(r, id) }

// JoinTokens yields the join tokens by ID.
func JoinTokens(r db.Reader) iter.Seq[*StoredJoinToken] { return joinTokens.All(r) }

// Usable says why the token, which may be nil, admits nobody.
func (t *StoredJoinToken) Usable(now time.Time) error {
	const remedy = "make another with 'agent join-token create'"
	switch {
	case t == nil:
		return rpc.Errorf(rpc.Denied, "Permission denied: this cluster has no such join token: it is mistyped, has expired or was deleted; %s", remedy)
	case !now.Before(t.ExpirationTime):
		return rpc.Errorf(rpc.Denied, "Permission denied: join token %s expired at %s; %s", t.ID, t.ExpirationTime.UTC().Format(time.RFC3339), remedy)
	case t.UsesLeft <= 0:
		return rpc.Errorf(rpc.Denied, "Permission denied: join token %s has no uses left; %s", t.ID, remedy)
	}
	return nil
}

// Check refuses a proof that another machine has shown first. Its first user may have lost its key.
func (p *UsedProof) Check(r db.Reader) error {
	first := usedProofs.Get(r, p.ID)
	if first == nil || (foldName(first.Node) == foldName(p.Node) && (bytes.Equal(first.Key, p.Key) || first.Address == p.Address)) {
		return nil
	}
	return rpc.Errorf(rpc.Denied, "Permission denied: this token has already admitted node %q at %s; give each machine a token of its own", first.Node, first.Address)
}

// AdmissionsDue reports whether AdmissionsReap has work.
func AdmissionsDue(r db.Reader, now time.Time) bool {
	for range expiredAdmissions(r, now) {
		return true
	}
	return false
}

// expiredAdmissions yields, for each row that is past its time, the way to remove it.
func expiredAdmissions(r db.Reader, now time.Time) iter.Seq[func(*db.Tx)] {
	return func(yield func(func(*db.Tx)) bool) {
		for a := range admissions.All(r) {
			if now.After(a.ExpirationTime) && (a.Key == nil || NodeByName(r, a.Node) == nil) && !yield(func(tx *db.Tx) {
				aclRemove(tx, model.ACLRef{Kind: model.ACLKindToken, ID: a.AccessorID})
				admissions.Delete(tx, foldName(a.Node))
			}) {
				return
			}
		}
		for t := range joinTokens.All(r) {
			if now.After(t.ExpirationTime) && !yield(func(tx *db.Tx) { joinTokens.Delete(tx, t.ID) }) {
				return
			}
		}
		for p := range usedProofs.All(r) {
			if now.After(p.Until) && !yield(func(tx *db.Tx) { usedProofs.Delete(tx, p.ID) }) {
				return
			}
		}
	}
}
