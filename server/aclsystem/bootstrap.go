package aclsystem

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/textenc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// ResetFile, in the leader's data directory, reopens bootstrapping when it holds the reset index.
const ResetFile = "acl-bootstrap-reset"

func (s *System) initialize(ctx context.Context, log state.Log) error {
	_, err := state.ACLInit.Run(ctx, log, state.ACLInitArgs{
		Policies: []model.ACLPolicy{{
			ID: model.ACLManagementPolicyID, Name: "global-management",
			Description: "Grants every permission", Rules: acl.Everything(acl.LevelWrite),
		}, {
			ID: model.ACLReadOnlyPolicyID, Name: acl.ReadOnlyPolicyName,
			Description: "Grants reading everything", Rules: acl.Everything(acl.LevelRead),
		}},
		InitialSecret: s.opts.InitialManagement, InitialAccessor: newID(),
	})
	return err
}

func (s *System) bootstrap(ctx context.Context, c *dispatch.Context, q calls.ACLBootstrapRequest) (*model.ACLToken, error) {
	if !s.opts.Enabled {
		return nil, acl.ErrDisabled
	}
	if !s.primary() {
		if q.Relayed {
			return nil, s.notPrimary()
		}
		q.Relayed = true
		return forward(ctx, s, c, calls.ACLBootstrap, q, tokenVersion)
	}
	if q.BootstrapSecret != "" {
		if err := checkID("BootstrapSecret", q.BootstrapSecret); err != nil {
			return nil, err
		}
	}
	// A bootstrap must not slip in ahead of a configured management token.
	setup := state.ACLSetupOf(c.View)
	if !setup.Initialized || (setup.BootstrapIndex == 0 && s.opts.InitialManagement != "") {
		if err := s.initialize(ctx, c.Log); err != nil {
			return nil, err
		}
	}
	reset, err := s.resetIndex()
	if err != nil {
		return nil, err
	}
	// Refusing here keeps anonymous callers from growing the log.
	if err := setup.CheckBootstrap(reset); err != nil {
		return nil, err
	}
	t, err := state.ACLBootstrap.Run(ctx, c.Log, state.ACLBootstrapArgs{AccessorID: newID(), SecretID: cmp.Or(q.BootstrapSecret, newID()), ResetIndex: reset})
	if err != nil {
		return nil, err
	}
	s.opts.Logger.Info("ACL bootstrap completed", "accessor", t.AccessorID, "reset", reset != 0)
	if err := s.opts.Dir.Remove(ResetFile); err != nil {
		s.opts.Logger.Warn("the used reset file could not be removed; it has no further effect", "error", err)
	}
	return t, nil
}

func (s *System) resetIndex() (uint64, error) {
	data, err := s.opts.Dir.ReadFile(ResetFile)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		s.opts.Logger.Error("the ACL bootstrap reset file cannot be read", "error", err)
		return 0, rpc.Errorf(rpc.Denied, "Permission denied: the leader cannot read its %s file; let the agent's user read it", ResetFile)
	}
	text, _ := textenc.Decode(data) // what is not text is not a number either
	index, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0, rpc.Errorf(rpc.Denied, "Permission denied: the leader's %s file must hold only the reset index; remove it and bootstrap again to see the index", ResetFile)
	}
	return index, nil
}
