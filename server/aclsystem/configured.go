package aclsystem

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// Method returns an auth method, with the settings that only a server's config holds, or nil.
func (s *System) Method(r db.Reader, name string) *model.ACLAuthMethod {
	stored := state.ACLAuthMethod(r, name)
	for _, def := range s.opts.Methods {
		// Only for the configured Host: the file's token must not go where an edit through the API points.
		if stored != nil && def.Method.ReviewerTokenFile != "" && sameMethod(*stored, def.Method) {
			m := *stored
			m.ReviewerTokenFile = def.Method.ReviewerTokenFile
			return &m
		}
	}
	return stored
}

// Configured reports whether an auth method is in this server's config, and so will be installed if it is not yet.
func (s *System) Configured(name string) bool {
	return slices.ContainsFunc(s.opts.Methods, func(def model.ACLMethodDefinition) bool { return strings.EqualFold(def.Method.Name, name) })
}

func sameMethod(stored, want model.ACLAuthMethod) bool {
	want.Name, want.ReviewerTokenFile, want.RaftIndex = sameName(stored.Name, want.Name), "", stored.RaftIndex
	return stored == want
}

// sameName spells want as stored does, if they differ only in letter case.
func sameName(stored, want string) string {
	if strings.EqualFold(stored, want) {
		return stored
	}
	return want
}

// KeepMethods makes the stored auth methods match this server's config, for as long as it leads.
func (s *System) KeepMethods(ctx context.Context, log state.Log) error {
	for len(s.opts.Methods) > 0 && ctx.Err() == nil {
		v := s.store.View()
		changed, err := false, error(nil)
		for i := 0; i < len(s.opts.Methods) && !changed && err == nil; i++ {
			changed, err = keepMethod(ctx, log, v, s.opts.Methods[i], s.primary())
		}
		switch {
		case rpc.Is(err, rpc.Unsupported):
			// Some server is still to be upgraded, which every agent reports.
			notify.Sleep(ctx, time.Second, nil)
		case err != nil:
			return fmt.Errorf("installing acl.auth_method: %w", err)
		case !changed:
			watch := v.Watch()
			notify.Sleep(ctx, time.Hour, watch.C())
			watch.Stop()
		}
	}
	return nil
}

// configuredRulePrefix marks the rules that a config put there, so that those that it no longer has can go.
const configuredRulePrefix = "c0f16000-"

// keepMethod makes the first change that is needed, if any. Rules go before others come, so no moment grants both.
func keepMethod(ctx context.Context, log state.Log, v *db.View, def model.ACLMethodDefinition, primary bool) (changed bool, err error) {
	stored := state.ACLAuthMethod(v, def.Method.Name)
	if stored != nil && stored.Type != def.Method.Type {
		_, err := state.ACLAuthMethodDelete.Run(ctx, log, state.ACLAuthMethodDeleteArgs{Name: stored.Name, LocalOnly: !primary})
		return true, err
	}
	wanted := make([]model.ACLBindingRule, len(def.Rules))
	for i, rule := range def.Rules {
		b := sha256.Sum256(fmt.Appendf(nil, "%s %d", strings.ToLower(def.Method.Name), i))
		rule.ID = fmt.Sprintf("%s%x-%x-%x-%x", configuredRulePrefix, b[:2], b[2:4], b[4:6], b[6:12])
		if rule.AuthMethod = def.Method.Name; stored != nil {
			rule.AuthMethod = stored.Name
		}
		wanted[i] = rule
	}
	present := map[model.ACLBindingRule]bool{}
	for _, rule := range wanted {
		present[rule] = false
	}
	for _, rule := range state.ACLBindingRules(v, def.Method.Name) {
		bare := *rule
		bare.RaftIndex = model.RaftIndex{}
		if _, ok := present[bare]; ok {
			present[bare] = true
		} else if strings.HasPrefix(rule.ID, configuredRulePrefix) {
			_, err := state.ACLBindingRuleDelete.Run(ctx, log, rule.ID)
			return true, err
		}
	}
	if stored == nil || !sameMethod(*stored, def.Method) {
		def.Method.ReviewerTokenFile = ""
		_, err := state.ACLAuthMethodSet.Run(ctx, log, state.ACLSetArgs[model.ACLAuthMethod]{Object: def.Method, Create: true})
		return true, err
	}
	for _, rule := range wanted {
		if !present[rule] {
			_, err := state.ACLBindingRuleSet.Run(ctx, log, state.ACLSetArgs[model.ACLBindingRule]{Object: rule, Create: true})
			return true, err
		}
	}
	return false, nil
}
