package migratecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

func (m *mover) finish(ctx context.Context, out io.Writer, force bool) error {
	s, err := m.standing(ctx)
	switch {
	case errors.Is(err, errEnded):
		return m.tidy(ctx, out)
	case err != nil:
		return err
	case !force && len(s.Agents) > 0:
		return fmt.Errorf("the Consul agents %s still have services, which Muster would no longer know; move them, or use -force", consuldata.Quote(s.Agents, len(s.Agents)))
	case !force && len(s.LateWrites) > 0:
		return fmt.Errorf("%v; then use -force", s.LateWrites[0])
	}
	// External nodes are about to become Muster's own, so their copies must be whole even if nothing has been following.
	mirror := m.newMirror()
	consul, muster, _, err := mirror.catalogs(ctx)
	if err != nil {
		return err
	}
	if err := mirror.apply(ctx, mirrorPlan{toMuster: planMirrors(consul, muster, nil, time.Now()).toMuster}); err != nil {
		return err
	}
	return m.end(ctx, out, model.MigrationFinish)
}

func (m *mover) abort(ctx context.Context, out io.Writer) error {
	_, err := m.attach(ctx)
	if errors.Is(err, errEnded) {
		return m.tidy(ctx, out)
	} else if err != nil {
		return err
	}
	return m.end(ctx, out, model.MigrationAbort)
}

func (m *mover) end(ctx context.Context, out io.Writer, how model.MigrationEnd) error {
	// Afterwards nothing would know which of the guards to give back.
	if _, err := m.newAttempt(ctx); err != nil {
		return err
	}
	if _, err := m.step(ctx, model.MigrationStep{End: how}); err != nil {
		return err
	}
	return m.tidy(ctx, out)
}

// tidy comes after the end, so that a follower does not put the mirrors back. It can be repeated.
func (m *mover) tidy(ctx context.Context, out io.Writer) error {
	removed, err := m.clearConsul(ctx)
	if err != nil {
		return fmt.Errorf("no migration is under way, but mirrors may remain in Consul; run this again: %w", err)
	}
	fmt.Fprintf(out, "No migration is under way now. Removed %d mirrored nodes from Consul.\n", removed)
	return nil
}

func (m *mover) seize(ctx context.Context, out io.Writer) error {
	s, err := m.status(ctx)
	if err != nil {
		return err
	}
	if s.Migration != nil {
		m.id = s.Migration.ID
		switch _, ids, err := m.consulServers(ctx); {
		case err == nil && s.Migration.From(ids):
			return errors.New("the Consul cluster still answers, so its keys would have two owners; use 'agent migrate cutover -all'")
		case errors.Is(err, errNoServers), apiclient.IsStatus(err, http.StatusForbidden):
			return fmt.Errorf("a cluster still answers at -consul-addr, and may be Consul: %w", err)
		}
		if _, err := m.step(ctx, model.MigrationStep{End: model.MigrationSeize}); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "No migration is under way now. Muster owns every key, as it was last copied.")
	return nil
}
