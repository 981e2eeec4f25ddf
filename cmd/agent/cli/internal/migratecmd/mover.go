package migratecmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	migrationPath = "/v1/operator/migration"

	// A step stays far below what one request and one raft entry may hold.
	stepBytes   = 512 << 10
	stepKeys    = 1024
	stepObjects = 128
	stepEdits   = 16

	// indexMargin is how far Muster's index is put ahead of Consul's, so that Consul does not catch up during the migration.
	indexMargin = 1_000_000_000
	liftTries   = 20
)

var (
	errEnded     = errors.New("no migration is under way; start one with 'agent migrate'")
	errNoServers = errors.New("the catalog at -consul-addr shows no server; give Consul's management token in -consul-token-file or MIGRATE_CONSUL_TOKEN")
)

// mover runs the commands of one migration.
type mover struct {
	consul, muster side
	// id is that of the migration, once it is known.
	id string
}

func (m *mover) status(ctx context.Context) (model.MigrationStatus, error) {
	s, _, err := get[model.MigrationStatus](ctx, m.muster, migrationPath)
	if apiclient.IsStatus(err, http.StatusNotFound) {
		err = fmt.Errorf("%w; point -http-addr at a Muster agent of this release, and -consul-addr at Consul", err)
	}
	return s, err
}

// attach finds the migration that is under way, and checks that Consul is the cluster that it is from.
func (m *mover) attach(ctx context.Context) (*model.Migration, error) {
	s, err := m.status(ctx)
	if err != nil {
		return nil, err
	}
	if s.Migration == nil {
		return nil, errEnded
	}
	m.id = s.Migration.ID
	return s.Migration, m.checkSource(ctx, s.Migration)
}

// current returns the migration as it is now, or errEnded.
func (m *mover) current(ctx context.Context) (*model.Migration, error) {
	s, err := m.status(ctx)
	if err == nil && (s.Migration == nil || s.Migration.ID != m.id) {
		err = errEnded
	}
	return s.Migration, err
}

type consulServer struct{ ID, Node string }

func (m *mover) consulServers(ctx context.Context) (servers []consulServer, ids []string, err error) {
	if servers, _, err = get[[]consulServer](ctx, m.consul, "/v1/catalog/service/"+model.ConsulServiceName); err != nil {
		return nil, nil, err
	}
	servers = slices.DeleteFunc(servers, func(s consulServer) bool { return s.ID == "" })
	for _, s := range servers {
		ids = append(ids, s.ID)
	}
	if slices.Sort(ids); len(ids) == 0 {
		return nil, nil, errNoServers
	}
	return servers, ids, nil
}

// checkSource comes after a read of Consul and before anything is done about it. The agent at that address may have
// been replaced by Muster, or by an empty Consul, and following that would delete every copy.
func (m *mover) checkSource(ctx context.Context, migration *model.Migration) error {
	_, ids, err := m.consulServers(ctx)
	switch {
	case err != nil:
		return err
	case !migration.From(ids):
		return errors.New("the cluster at -consul-addr is not the one that is being moved: it has none of its servers; point it at a server of that cluster")
	case !slices.Equal(ids, migration.Servers):
		// Its servers may all be replaced, one after another.
		_, err = m.step(ctx, model.MigrationStep{Servers: ids})
	}
	return err
}

func (m *mover) step(ctx context.Context, q model.MigrationStep) (*model.Migration, error) {
	q.ID = m.id
	return put[*model.Migration](ctx, m.muster, migrationPath, nil, q)
}

// lift puts Muster's index ahead of one of Consul's, so that an index that a program has seen there is never given again.
func (m *mover) lift(ctx context.Context, consulIndex uint64) error {
	s, err := m.status(ctx)
	if err != nil || s.Index > consulIndex {
		return err
	}
	above := url.Values{"above": {strconv.FormatUint(consulIndex+indexMargin, 10)}}
	for range liftTries {
		_, err = put[struct{}](ctx, m.muster, migrationPath+"/index", above, struct{}{})
		if !apiclient.IsStatus(err, http.StatusConflict) || !notify.Sleep(ctx, minPause, nil) {
			break
		}
	}
	return err
}

// inSteps hands over items in order, in runs that each fit a request.
func inSteps[T any](items []T, most int, send func([]T) error) error {
	for len(items) > 0 {
		n := 0
		for size := 0; n < len(items) && n < most && size < stepBytes; n++ {
			data, err := json.Marshal(&items[n])
			if err != nil {
				return err
			}
			size += len(data)
		}
		if err := send(items[:n]); err != nil {
			return err
		}
		items = items[n:]
	}
	return nil
}
