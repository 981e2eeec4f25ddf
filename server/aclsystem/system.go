// Package aclsystem is a server's share of the ACL system: token resolution, the ACL calls, and the
// leader's upkeep and replication. They are one package because they share settings and status.
//
// Wiring, whether or not ACLs are enabled:
//
//	acls := aclsystem.New(aclsystem.Options{…})
//	d := dispatch.New(dispatch.Options{Authorize: acls.Authorize, …})
//	acls.Register(d, store)
//	// While leading:
//	acls.Lead(ctx, log)
//
// It is not meant for outside programs.
package aclsystem

import (
	"cmp"
	"crypto/subtle"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/throttle"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// Options configure a System.
type Options struct {
	Enabled bool
	// DefaultPolicy is "allow" or "deny". DownPolicy and Node are only reported.
	DefaultPolicy string
	DownPolicy    string
	Node          string
	Datacenter    string
	// PrimaryDatacenter defaults to Datacenter.
	PrimaryDatacenter string
	// InitialManagement is a secret that each new leader of the primary datacenter makes a management token.
	InitialManagement string
	// ReplicationToken returns the token that a secondary datacenter reads the primary with,
	// and TokenChanged a channel that is closed when it may have changed.
	ReplicationToken func() string
	TokenChanged     func() <-chan struct{}
	// Dir is where the bootstrap reset file is looked for.
	Dir *datadir.Dir
	// Primary reaches the primary datacenter. It defaults to the Dispatcher given to Register.
	Primary rpc.Caller
	Logger  hclog.Logger
}

// System is safe for concurrent use once Register has returned.
type System struct {
	opts     Options
	store    *state.Store
	compiler *acl.Compiler
	status   replicationStatus

	verifiers *authmethod.Verifiers
	logins    *throttle.Throttle
}

// New returns a System.
func New(opts Options) *System {
	opts.PrimaryDatacenter = cmp.Or(opts.PrimaryDatacenter, opts.Datacenter)
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	if opts.Dir == nil {
		opts.Dir = datadir.Memory()
	}
	if opts.ReplicationToken == nil {
		opts.ReplicationToken = func() string { return "" }
	}
	if opts.TokenChanged == nil {
		opts.TokenChanged = func() <-chan struct{} { return nil }
	}
	return &System{opts: opts, compiler: acl.NewCompiler(opts.DefaultPolicy == "allow"), verifiers: authmethod.NewVerifiers(), logins: newLoginThrottle()}
}

// Register adds the ACL calls to d, which serves store.
func (s *System) Register(d *dispatch.Dispatcher, store *state.Store) {
	s.store = store
	if s.opts.Primary == nil {
		s.opts.Primary = d
	}
	s.registerTokens(d)
	s.registerPolicies(d)
	s.registerRoles(d)
	s.registerMethods(d)
	s.registerLogin(d)
	s.registerReplication(d)
}

func (s *System) primary() bool { return s.opts.Datacenter == s.opts.PrimaryDatacenter }

func (s *System) notPrimary() error {
	return invalid("%s is not the primary datacenter; give every datacenter the same primary_datacenter", s.opts.Datacenter)
}

// Authorize is a dispatch.Authorize. It reads the token, its roles and its policies from v on every
// call, so that a change to any of them takes effect with the entry that makes it.
func (s *System) Authorize(v *db.View, secret string) (acl.Authorizer, error) {
	if !s.opts.Enabled {
		return acl.Fixed(true), nil
	}
	t, err := s.token(v, secret)
	if err != nil {
		return nil, err
	}
	return s.compiler.Authorizer(state.ACLGrantOf(v, t, s.opts.Datacenter))
}

func (s *System) token(v *db.View, secret string) (*model.ACLToken, error) {
	secret = cmp.Or(secret, model.ACLAnonymousSecret)
	switch t := state.ACLTokenBySecret(v, secret); {
	case t != nil && t.Expired(time.Now()):
		return nil, acl.ErrNotFound
	case t != nil:
		return t, nil
	case secret == model.ACLAnonymousSecret:
		return new(anonymousToken()), nil
	case !s.primary() && state.ACLToken(v, model.ACLAnonymousID) == nil:
		return nil, rpc.Errorf(rpc.Denied, "ACL not found: %s has not yet replicated the ACLs of %s; see /v1/acl/replication",
			s.opts.Datacenter, s.opts.PrimaryDatacenter)
	case s.primary() && subtle.ConstantTimeCompare([]byte(secret), []byte(s.opts.InitialManagement)) == 1 && !state.ACLSetupOf(v).Installed(secret):
		// This code makes the pipeline hold the call, which is how it cannot race a new leader.
		return nil, rpc.Errorf(rpc.NoLeader, "No cluster leader has installed this initial_management token yet; give every server the same one")
	}
	return nil, acl.ErrNotFound
}

// anonymousToken stands in until the leader has stored the real one.
func anonymousToken() model.ACLToken {
	return model.ACLToken{AccessorID: model.ACLAnonymousID, SecretID: model.ACLAnonymousSecret, Description: "Anonymous Token"}
}

var (
	needRead  = acl.Read(acl.ACL, "")
	needWrite = acl.Write(acl.ACL, "")
)

// requires is the rule of most ACL calls. With no needs, any valid token passes.
func requires[Q any](s *System, needs ...acl.Need) dispatch.Rule[Q] {
	return dispatch.Check(func(c *dispatch.Context, _ Q) error {
		if !s.opts.Enabled {
			return acl.ErrDisabled
		}
		return acl.Require(c.Authz, needs...)
	})
}
