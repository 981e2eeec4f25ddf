package migratecmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

// start reports what will and will not move, and begins the migration unless it has begun.
func (m *mover) start(ctx context.Context, out io.Writer, keep []string, dryRun bool) error {
	status, err := m.status(ctx)
	if err != nil {
		return err
	}
	if err := m.checkSettings(ctx, status); err != nil {
		return err
	}
	keys, err := readTree(ctx, m.consul, "")
	if err != nil {
		return err
	}
	migration := status.Migration
	if migration == nil {
		migration, err = m.propose(ctx, keep, keys)
	} else if migration, err = m.attach(ctx); err == nil {
		if i := slices.IndexFunc(keep, func(prefix string) bool { return migration.CutOf(prefix) == nil }); i >= 0 {
			err = fmt.Errorf("-keep counts only when a migration begins; move %q with 'agent migrate cutover'", keep[i])
		}
	}
	if err != nil {
		return err
	}
	report, err := m.survey(ctx, migration, keys)
	if err != nil {
		return err
	}
	report.Print(out)
	// A migration that is under way must go on, or revocations would stop reaching Muster.
	if dryRun || (status.Migration == nil && report.Err() != nil) {
		return report.Err()
	}
	if status.Migration == nil {
		m.id = rand.Text()
		if _, err := m.step(ctx, model.MigrationStep{Begin: migration}); err != nil {
			return err
		}
	}
	return m.lift(ctx, keys.index+indexMargin/2)
}

func (m *mover) propose(ctx context.Context, keep []string, keys tree) (*model.Migration, error) {
	_, servers, err := m.consulServers(ctx)
	migration := &model.Migration{Servers: servers}
	for _, prefix := range keep {
		if prefix == "" {
			return nil, command.UsageError("-keep needs a prefix")
		}
		if err := checkPrefix(prefix); err != nil {
			return nil, err
		}
		migration.Cuts = append(migration.Cuts, model.MigrationCut{Prefix: prefix, Index: keys.index})
	}
	for _, e := range keys.keys {
		if cut := migration.CutOf(e.Key); cut != nil {
			cut.Keys++
		}
	}
	return migration, err
}

// checkSettings refuses clusters between which the same data would not mean the same.
func (m *mover) checkSettings(ctx context.Context, muster model.MigrationStatus) error {
	type aclSettings struct {
		ACLDefaultPolicy       string
		ACLEnableKeyListPolicy bool
	}
	self, _, err := get[struct {
		Config      struct{ Datacenter, MusterVersion string }
		DebugConfig struct {
			aclSettings
			// Later releases keep the default policy here.
			ACLResolverSettings aclSettings
		}
	}](ctx, m.consul, "/v1/agent/self")
	if apiclient.IsStatus(err, http.StatusForbidden) {
		return fmt.Errorf("%w; give Consul's management token in -consul-token-file or MIGRATE_CONSUL_TOKEN", err)
	}
	switch {
	case err != nil:
		return err
	case self.Config.MusterVersion != "":
		return errors.New("the agent at -consul-addr is Muster; point it at a Consul server")
	case self.Config.Datacenter != muster.Datacenter:
		return fmt.Errorf("the datacenter is %.64q in Consul and %q in Muster; give Muster the same, since DNS names and ACLs depend on it", self.Config.Datacenter, muster.Datacenter)
	}
	token, _, err := get[consuldata.Token](ctx, m.consul, "/v1/acl/token/self")
	debug := &self.DebugConfig
	allows := debug.ACLDefaultPolicy == "allow" || debug.ACLResolverSettings.ACLDefaultPolicy == "allow"
	switch {
	case apiclient.IsStatus(err, http.StatusUnauthorized):
		return nil
	case err != nil:
		return err
	case len(token.Policies) != 1 || token.Policies[0].ID != model.ACLManagementPolicyID || len(token.Roles) > 0:
		return errors.New("the token for Consul must have the policy global-management and nothing else, since Consul hides what a token may not read without saying so")
	case !muster.ACL.Enabled:
		return errors.New("ACLs are on in Consul and off in Muster, where anyone could read the copied keys; set acl.enabled")
	case muster.ACL.Secondary:
		return errors.New("this datacenter takes its ACLs from another, which would delete the copies; migrate into a primary datacenter")
	case muster.ACL.DefaultAllow && !allows:
		return errors.New(`acl.default_policy is "allow" in Muster and not in Consul, so every token would allow more; set it to "deny" on the servers`)
	case debug.ACLEnableKeyListPolicy && !muster.ACL.KeyListPolicy:
		return errors.New("acl.enable_key_list_policy is on in Consul and off in Muster, so tokens could list more; set it on the servers")
	}
	return nil
}

// survey reads all of Consul, and changes nothing.
func (m *mover) survey(ctx context.Context, migration *model.Migration, keys tree) (*consuldata.Report, error) {
	report, moving := &consuldata.Report{}, keys.ownedByConsul(migration)
	report.Take("keys", len(moving))
	for _, e := range keys.keys {
		if migration.CutOf(e.Key) != nil {
			report.Leave("keys under prefixes that Muster owns", e.Key)
		} else if e.Session != "" {
			report.Leave("locks, which must be released before their keys are cut over", e.Key)
		}
	}
	if err := m.checkNames(ctx, moving, report); err != nil {
		return nil, err
	}
	objects, err := (&objectFollower{mover: m}).originals(ctx, report)
	if err == nil {
		err = m.findClashes(ctx, objects, report)
	}
	if err != nil {
		return nil, err
	}
	nodes, _, err := (&consulCatalog{consul: m.consul}).read(ctx, report)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		switch n := nodes.own(name); {
		case n == nil:
		case n.AgentHealth() == nil:
			report.Take("external nodes", 1)
			report.Take("external services", len(n.Services))
		default:
			report.Take("agents' services, mirrored until their machines move", len(n.Services))
		}
	}
	return report, m.surveyRest(ctx, report)
}

// findClashes refuses objects that have the name of one of Muster's own.
func (m *mover) findClashes(ctx context.Context, objects []model.CopiedObject, report *consuldata.Report) error {
	copies, _, err := get[[]model.CopyVersion](ctx, m.muster, migrationPath+"/copies")
	if err != nil {
		return err
	}
	copied, names := map[model.CopyVersion]bool{}, map[[2]string]string{}
	for _, c := range copies {
		copied[model.CopyVersion{Kind: c.Kind, ID: c.ID}] = true
	}
	for _, o := range objects {
		names[[2]string{string(o.Kind), fold(o.Name())}] = o.ID
	}
	for _, list := range []struct {
		kind model.CopyKind
		path string
	}{{model.CopyPolicy, "/v1/acl/policies"}, {model.CopyRole, "/v1/acl/roles"}, {model.CopyAuthMethod, "/v1/acl/auth-methods"}, {model.CopyQuery, "/v1/query"}} {
		own, _, err := get[[]struct{ ID, Name string }](ctx, m.muster, list.path)
		if err != nil && !apiclient.IsStatus(err, http.StatusUnauthorized) {
			return err
		}
		for _, o := range own {
			// An auth method has only its name.
			id, taken := names[[2]string{string(list.kind), fold(o.Name)}]
			if taken && id != o.ID && !copied[model.CopyVersion{Kind: list.kind, ID: cmp.Or(o.ID, fold(o.Name))}] {
				report.Refuse("%s %.256q: Muster has one of its own by that name; rename or delete one of them", list.kind, o.Name)
			}
		}
	}
	return nil
}

// surveyRest counts what never moves.
func (m *mover) surveyRest(ctx context.Context, report *consuldata.Report) error {
	lists := [][2]string{{"/v1/session/list", consuldata.Sessions}, {"/v1/connect/intentions", consuldata.Intentions}, {"/v1/peerings", consuldata.Peerings}}
	for kind := range strings.FieldsSeq("service-defaults proxy-defaults service-router service-splitter service-resolver ingress-gateway terminating-gateway api-gateway mesh exported-services") {
		lists = append(lists, [2]string{"/v1/config/" + kind, consuldata.ConfigEntries})
	}
	for _, list := range lists {
		items, _, err := get[[]json.RawMessage](ctx, m.consul, list[0])
		// Each release lacks some of these, and says so in its own way.
		if _, down := errors.AsType[*apiclient.UnreachableError](err); down {
			return err
		}
		for range items {
			report.Leave(list[1], "")
		}
	}
	datacenters, _, err := get[[]string](ctx, m.consul, "/v1/catalog/datacenters")
	// The nearest, which is this one, comes first.
	for _, name := range datacenters[min(1, len(datacenters)):] {
		report.Leave("other datacenters", name)
	}
	return err
}
