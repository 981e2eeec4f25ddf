package migratecmd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	// minPause separates rounds. A slow round is followed by a pause as long as itself, up to maxPause.
	minPause = 50 * time.Millisecond
	maxPause = 5 * time.Second
	// idlePause is how soon a round comes unasked. It ends holds, and makes up for a watch that failed.
	idlePause = 10 * time.Second
)

// The parts that follow Consul, each at its own pace.
const (
	partKeys    = "keys"
	partObjects = "ACLs and queries"
	partCatalog = "catalog"
)

// follow runs until the migration has ended, or ctx has.
func (m *mover) follow(ctx context.Context, p *progress) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var wg sync.WaitGroup
	// A round reports whether another is due at once.
	part := func(name string, round func(context.Context, *progress) (bool, error)) notify.Bell {
		bell := notify.NewBell()
		wg.Go(func() {
			for failures := 0; running.Err() == nil; {
				began := time.Now()
				again, err := round(running, p)
				if failures++; err == nil {
					failures = 0
				}
				switch {
				case errors.Is(err, errEnded):
					stop(err)
				case running.Err() != nil:
				case failures == 1 && apiclient.IsStatus(err, http.StatusConflict):
					// Another command came first.
				case err != nil:
					p.warn(name+" failed", fmt.Sprintf("cannot follow the %s, and will keep trying: %v", name, err))
					notify.Sleep(running, retryPause, nil)
				default:
					p.warn(name + " failed")
					if notify.Sleep(running, min(max(time.Since(began), minPause), maxPause), nil) && !again {
						notify.Sleep(running, idlePause, bell)
					}
				}
			}
		})
		return bell
	}
	watch := func(s side, bell notify.Bell, params string, paths ...string) {
		for _, path := range paths {
			wg.Go(func() { s.watch(running, bell, path, params) })
		}
	}
	keys, objects, catalog := &keyFollower{mover: m}, &objectFollower{mover: m}, m.newMirror()
	watch(m.consul, part(partKeys, keys.round), "keys&separator=/", "/v1/kv/")
	watch(m.consul, part(partObjects, objects.round), "", "/v1/acl/tokens", "/v1/acl/policies", "/v1/acl/roles",
		"/v1/acl/auth-methods", "/v1/acl/binding-rules", "/v1/query")
	bell := part(partCatalog, catalog.round)
	watch(m.consul, bell, "", "/v1/catalog/nodes", "/v1/catalog/services", "/v1/health/state/any")
	watch(m.muster, bell, "", migrationPath+"/catalog")
	wg.Go(func() { p.run(running) })
	wg.Wait()
	if ctx.Err() != nil {
		fmt.Fprintln(p.out, "Stopped. Copies and mirrors stay as they are, health included, until 'agent migrate' runs again.")
		return nil
	}
	// A last round may have written to Consul after the command that ended the migration had cleared it.
	if s, err := m.status(ctx); err != nil || s.Migration != nil {
		return errors.Join(errors.New("the migration has ended, and another may have begun; run this again to follow it"), err)
	}
	_, err := m.clearConsul(ctx)
	fmt.Fprintln(p.out, "The migration has ended.")
	return err
}

// keyFollower copies the keys that Consul owns.
type keyFollower struct {
	*mover
	// copies is what Muster had as of read, with the changes sent since. Only another run can make it wrong, until the next read.
	copies []*model.KVEntry
	read   time.Time
	// unfinished is the attempt that the last round found without a cut.
	unfinished uint64
}

func (f *keyFollower) round(ctx context.Context, p *progress) (bool, error) {
	migration, err := f.current(ctx)
	if err != nil {
		return false, err
	}
	consul, err := readTree(ctx, f.consul, "")
	if err == nil {
		err = f.checkSource(ctx, migration)
	}
	if err != nil {
		return false, err
	}
	if time.Since(f.read) >= idlePause {
		if err := f.refresh(ctx, migration, p); err != nil {
			return false, err
		}
	}
	originals := consul.ownedByConsul(migration)
	err = f.copyKeys(ctx, keyChanges(originals, tree{keys: f.copies}.ownedByConsul(migration)), func(left int) {
		if left > 0 {
			p.set(partKeys, fmt.Sprintf("%d of %d copied", max(len(originals)-left, 0), len(originals)))
		}
	})
	if f.copies = originals; err != nil {
		f.read = time.Time{}
		return false, err
	}
	p.set(partKeys, fmt.Sprintf("%d follow Consul, %d prefixes are Muster's", len(originals), len(migration.Cuts)))
	var warnings []string
	for _, l := range findLateWrites(migration, "", consul) {
		warnings = append(warnings, l.String())
	}
	p.warn(partKeys, warnings...)
	return false, nil
}

func (f *keyFollower) refresh(ctx context.Context, migration *model.Migration, p *progress) error {
	copies, err := readTree(ctx, f.muster, "")
	if err != nil {
		return err
	}
	unfinished, err := f.sweepGuards(ctx, migration)
	if err != nil {
		return err
	}
	var warnings []string
	switch {
	case !unfinished:
		f.unfinished = 0
	case f.unfinished == migration.Attempt:
		warnings = []string{unfinishedCutOver}
	default:
		f.unfinished = migration.Attempt
	}
	p.warn("cut-over", warnings...)
	f.copies, f.read = copies.keys, time.Now()
	return nil
}

const unfinishedCutOver = "a cut-over has not ended, and holds its locks in Consul; if it was killed, run 'agent migrate cutover' again"

func (f *objectFollower) round(ctx context.Context, p *progress) (bool, error) {
	var report consuldata.Report
	if _, err := f.sync(ctx, &report); err != nil {
		return false, err
	}
	total := 0
	for _, l := range report.Taken {
		total += l.Count
	}
	p.set(partObjects, fmt.Sprintf("%d follow Consul", total))
	var warnings []string
	for _, problem := range report.Problems {
		warnings = append(warnings, "Muster refuses every token that holds this, until it is mended in Consul: "+problem)
	}
	p.warn(partObjects, warnings...)
	return false, nil
}

func (m *mirror) round(ctx context.Context, p *progress) (bool, error) {
	consul, muster, settled, err := m.catalogs(ctx)
	if err != nil {
		return false, err
	}
	plan := planMirrors(consul, muster, nil, time.Now())
	if err := m.apply(ctx, plan); err != nil {
		return false, err
	}
	p.set(partCatalog, fmt.Sprintf("%d nodes mirrored into Muster, %d into Consul", plan.inMuster, plan.inConsul))
	var warnings []string
	for _, name := range plan.blocked {
		warnings = append(warnings, fmt.Sprintf("a node is not mirrored, since another has the name %q; rename one of them", name))
	}
	p.warn(partCatalog, warnings...)
	return !settled, nil
}
