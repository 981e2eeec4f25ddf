package state

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// The ACL commands. Their arguments hold lower-case IDs, and have passed the checks that need no state.
var (
	// ACLInit puts the built-in objects in place. It may be repeated.
	ACLInit = newCommand(40, capability.V1, aclInit)
	// ACLBootstrap makes the first management token.
	ACLBootstrap = newCommand(41, capability.V1, aclBootstrap)
	// ACLTokenSet creates or replaces a token.
	ACLTokenSet = newCommand(42, capability.V1, aclTokenSet)
	// ACLPolicySet creates or replaces a policy.
	ACLPolicySet = newCommand(43, capability.V1, aclPolicySet)
	// ACLRoleSet creates or replaces a role.
	ACLRoleSet = newCommand(44, capability.V1, aclRoleSet)
	// ACLDelete removes an object, if it exists.
	ACLDelete = newCommand(45, capability.V1, aclDelete)
	// ACLReap removes tokens that had expired by the given time, and counts them.
	ACLReap = newCommand(46, capability.V1, aclReap)
	// ACLReplicate stores what the primary datacenter has already checked.
	ACLReplicate = newCommand(47, capability.V1, aclReplicate)
)

// aclReapBatch keeps one entry from holding up the log.
const aclReapBatch = 4096

// ACLSetArgs is an object to store, and whether it must be new or must exist.
type ACLSetArgs[T any] struct {
	Object T
	Create bool
}

// ACLInitArgs carry the built-in policies, so that an entry means the same to every release.
type ACLInitArgs struct {
	Policies []model.ACLPolicy
	// InitialSecret, if set, is to be a management token, with InitialAccessor if it is new.
	InitialSecret   string
	InitialAccessor string
}

// ACLBootstrapArgs name the new token. ResetIndex must match a bootstrap that has already happened.
type ACLBootstrapArgs struct {
	AccessorID, SecretID string
	ResetIndex           uint64
}

func aclInvalid(format string, args ...any) error { return rpc.Errorf(rpc.Invalid, format, args...) }

func aclHashOf[T any](v T) []byte {
	data, _ := codec.Encode(&v) // these types always encode
	sum := sha256.Sum256(data)
	return sum[:]
}

func aclInit(tx *db.Tx, q ACLInitArgs) (rpc.None, error) {
	for _, p := range q.Policies {
		if old := aclPolicies.Get(tx, p.ID); old != nil {
			if old.Rules == p.Rules {
				continue
			}
			p.Name, p.Description = old.Name, old.Description
		}
		p.Hash = aclHashOf(p)
		aclPutPolicy(tx, p)
	}
	if aclTokens.Get(tx, model.ACLAnonymousID) == nil {
		anonymous := model.ACLToken{AccessorID: model.ACLAnonymousID, SecretID: model.ACLAnonymousSecret, Description: "Anonymous Token"}
		if _, err := aclTokenSet(tx, ACLSetArgs[model.ACLToken]{anonymous, true}); err != nil {
			return rpc.None{}, err
		}
	}
	setup := ACLSetupOf(tx)
	setup.Initialized = true
	if q.InitialSecret != "" {
		if ACLTokenBySecret(tx, q.InitialSecret) == nil {
			if _, err := aclManagementToken(tx, q.InitialAccessor, q.InitialSecret, "Initial Management Token"); err != nil {
				return rpc.None{}, err
			}
		}
		setup.BootstrapIndex, setup.InitialDigest = cmp.Or(setup.BootstrapIndex, tx.Index()), []byte(aclDigest(q.InitialSecret))
	}
	aclSetups.Put(tx, &setup)
	return rpc.None{}, nil
}

func aclManagementToken(tx *db.Tx, accessor, secret, description string) (*model.ACLToken, error) {
	t := model.ACLToken{AccessorID: accessor, SecretID: secret, Description: description}
	t.Policies = []model.ACLLink{{ID: model.ACLManagementPolicyID}}
	return aclTokenSet(tx, ACLSetArgs[model.ACLToken]{t, true})
}

// CheckBootstrap returns why a bootstrap with this reset index, or with 0 for none, is refused.
func (s ACLSetup) CheckBootstrap(reset uint64) error {
	switch {
	case s.BootstrapIndex == 0 || reset == s.BootstrapIndex:
		return nil
	case reset == 0:
		return rpc.Errorf(rpc.Denied, "Permission denied: ACL bootstrap no longer allowed (reset index: %d)", s.BootstrapIndex)
	}
	return rpc.Errorf(rpc.Denied, "Permission denied: Invalid bootstrap reset index (specified %d, reset index: %d)", reset, s.BootstrapIndex)
}

func aclBootstrap(tx *db.Tx, q ACLBootstrapArgs) (*model.ACLToken, error) {
	setup := ACLSetupOf(tx)
	if err := setup.CheckBootstrap(q.ResetIndex); err != nil {
		return nil, err
	}
	setup.BootstrapIndex = tx.Index()
	aclSetups.Put(tx, &setup)
	return aclManagementToken(tx, q.AccessorID, q.SecretID, "Bootstrap Token (Global Management)")
}

func aclTokenSet(tx *db.Tx, q ACLSetArgs[model.ACLToken]) (*model.ACLToken, error) {
	t, old := q.Object, aclTokens.Get(tx, q.Object.AccessorID)
	switch {
	// An accessor ID is public, so it must never be some token's secret.
	case q.Create && (old != nil || ACLTokenBySecret(tx, t.AccessorID) != nil):
		return nil, aclInvalid("Invalid Token: AccessorID is already in use")
	case q.Create && (ACLTokenBySecret(tx, t.SecretID) != nil || ACLToken(tx, t.SecretID) != nil || strings.EqualFold(t.SecretID, t.AccessorID)):
		return nil, aclInvalid("Invalid Token: SecretID is already in use")
	case q.Create:
		t.CreateTime = tx.Time()
	case old == nil || old.Expired(tx.Time()):
		return nil, rpc.Errorf(rpc.NotFound, "Cannot find token to update: ACL not found")
	case t.SecretID != "" && t.SecretID != old.SecretID:
		return nil, aclInvalid("Changing a token's SecretID is not permitted; clone the token and delete the old one")
	case t.Local != old.Local:
		return nil, aclInvalid("Cannot toggle local mode of a token; send Local as %t", old.Local)
	case !t.ExpirationTime.IsZero() && !t.ExpirationTime.Equal(old.ExpirationTime):
		return nil, aclInvalid("Cannot change expiration time of a token; create a new one")
	case t.AuthMethod != "" && t.AuthMethod != old.AuthMethod:
		return nil, aclInvalid("Cannot change AuthMethod of a token; only a login sets it")
	default:
		t.SecretID, t.CreateTime, t.ExpirationTime, t.AuthMethod = old.SecretID, old.CreateTime, old.ExpirationTime, old.AuthMethod
	}
	var err error
	if t.Policies, err = aclPolicyLinks(tx, t.Policies); err != nil {
		return nil, err
	}
	t.Roles, err = aclLinks("role", t.Roles, func(link model.ACLLink) string {
		return cmp.Or(ACLRole(tx, link), &model.ACLRole{}).ID
	})
	if err != nil {
		return nil, err
	}
	// The hash is shown to callers who may not see the secret. CreateTime tells apart two tokens that had one ID.
	t.Hash, t.RaftIndex = nil, model.RaftIndex{}
	public := t
	public.SecretID = ""
	t.Hash = aclHashOf(public)
	return ACLNamedToken(tx, aclPutToken(tx, t)), nil
}

func aclPolicyLinks(tx *db.Tx, links []model.ACLLink) ([]model.ACLLink, error) {
	return aclLinks("policy", links, func(link model.ACLLink) string {
		return cmp.Or(ACLPolicy(tx, link), &model.ACLPolicy{}).ID
	})
}

// aclLinks reduces links to distinct IDs. find returns "" for an object that does not exist.
func aclLinks(kind string, links []model.ACLLink, find func(model.ACLLink) string) (ids []model.ACLLink, err error) {
	seen := map[string]bool{}
	for _, link := range links {
		switch id := find(link); {
		case id == "" && link.ID != "":
			return nil, aclInvalid("No such ACL %s with ID %.64q", kind, link.ID)
		case id == "":
			return nil, aclInvalid("No such ACL %s with name %.256q", kind, link.Name)
		case !seen[id]:
			seen[id] = true
			ids = append(ids, model.ACLLink{ID: id})
		}
	}
	return ids, nil
}

func aclBuiltinPolicy(id string) bool {
	return id == model.ACLManagementPolicyID || id == model.ACLReadOnlyPolicyID
}

func aclPolicySet(tx *db.Tx, q ACLSetArgs[model.ACLPolicy]) (*model.ACLPolicy, error) {
	p, old := q.Object, aclPolicies.Get(tx, q.Object.ID)
	switch namesake := ACLPolicy(tx, model.ACLLink{Name: p.Name}); {
	case !q.Create && old == nil:
		return nil, rpc.Errorf(rpc.NotFound, "Cannot find policy %.64q to update: ACL not found", p.ID)
	case namesake != nil && namesake.ID != p.ID:
		return nil, aclInvalid("Invalid Policy: A Policy with Name %q already exists", p.Name)
	case old != nil && aclBuiltinPolicy(p.ID) && (p.Rules != old.Rules || len(p.Datacenters) > 0):
		return nil, aclInvalid("Changing the Rules or Datacenters of the builtin %s policy is not permitted", old.Name)
	}
	p.Hash, p.RaftIndex = nil, model.RaftIndex{}
	p.Hash = aclHashOf(p)
	return aclPutPolicy(tx, p), nil
}

func aclRoleSet(tx *db.Tx, q ACLSetArgs[model.ACLRole]) (*model.ACLRole, error) {
	role := q.Object
	switch namesake := ACLRole(tx, model.ACLLink{Name: role.Name}); {
	case !q.Create && aclRoles.Get(tx, role.ID) == nil:
		return nil, rpc.Errorf(rpc.NotFound, "Cannot find role %.64q to update: ACL not found", role.ID)
	case namesake != nil && namesake.ID != role.ID:
		return nil, aclInvalid("Invalid Role: A Role with Name %q already exists", role.Name)
	}
	var err error
	if role.Policies, err = aclPolicyLinks(tx, role.Policies); err != nil {
		return nil, err
	}
	role.Hash, role.RaftIndex = nil, model.RaftIndex{}
	role.Hash = aclHashOf(role)
	return ACLNamedRole(tx, aclPutRole(tx, role)), nil
}

func aclPutToken(tx *db.Tx, t model.ACLToken) *model.ACLToken {
	t.RaftIndex = stamp(tx, cmp.Or(aclTokens.Get(tx, t.AccessorID), &model.ACLToken{}).CreateIndex)
	aclTokens.Put(tx, &t)
	return &t
}

func aclPutPolicy(tx *db.Tx, p model.ACLPolicy) *model.ACLPolicy {
	p.RaftIndex = stamp(tx, cmp.Or(aclPolicies.Get(tx, p.ID), &model.ACLPolicy{}).CreateIndex)
	aclPolicies.Put(tx, &p)
	return &p
}

func aclPutRole(tx *db.Tx, role model.ACLRole) *model.ACLRole {
	role.RaftIndex = stamp(tx, cmp.Or(aclRoles.Get(tx, role.ID), &model.ACLRole{}).CreateIndex)
	aclRoles.Put(tx, &role)
	return &role
}

func aclDelete(tx *db.Tx, ref model.ACLRef) (rpc.None, error) {
	switch {
	case ref.Kind == model.ACLKindToken && ref.ID == model.ACLAnonymousID:
		return rpc.None{}, aclInvalid("Delete operation not permitted on the anonymous token")
	case ref.Kind == model.ACLKindPolicy && aclBuiltinPolicy(ref.ID):
		return rpc.None{}, aclInvalid("Delete operation not permitted on a builtin policy")
	}
	aclRemove(tx, ref)
	return rpc.None{}, nil
}

func aclRemove(tx *db.Tx, ref model.ACLRef) {
	switch ref.Kind {
	case model.ACLKindPolicy:
		aclPolicies.Delete(tx, ref.ID)
	case model.ACLKindRole:
		aclRoles.Delete(tx, ref.ID)
	case model.ACLKindToken:
		aclTokens.Delete(tx, ref.ID)
	}
}

func aclReap(tx *db.Tx, now time.Time) (n int, _ error) {
	for ; n < aclReapBatch; n++ {
		t := aclTokensByExpiry.First(tx)
		if t == nil || !t.Expired(now) {
			break
		}
		aclRemove(tx, model.ACLRef{Kind: model.ACLKindToken, ID: t.AccessorID})
	}
	return n, nil
}

func aclReplicate(tx *db.Tx, batch model.ACLBatch) (rpc.None, error) {
	for _, ref := range batch.Deleted {
		aclRemove(tx, ref)
	}
	if slices.Contains(batch.Policies, nil) || slices.Contains(batch.Roles, nil) || slices.Contains(batch.Tokens, nil) {
		return rpc.None{}, aclInvalid("the primary datacenter sent an empty ACL object")
	}
	for _, p := range batch.Policies {
		aclPutPolicy(tx, *p)
	}
	for _, role := range batch.Roles {
		aclPutRole(tx, *role)
	}
	for _, t := range batch.Tokens {
		// A secret must name one token, and the primary's outranks a local one.
		if twin := ACLTokenBySecret(tx, t.SecretID); twin != nil && twin.AccessorID != t.AccessorID {
			aclTokens.Delete(tx, twin.AccessorID)
		}
		aclPutToken(tx, *t)
	}
	return rpc.None{}, nil
}
