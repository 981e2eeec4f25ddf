package migratecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	// compareTries allows for late copies from a follower, each of which makes one comparison fail.
	compareTries = 5
	undoTime     = 30 * time.Second
)

func describe(prefix string) string {
	if prefix == "" {
		return "every key, the ACLs and the queries"
	}
	return fmt.Sprintf("the keys under %q", prefix)
}

func (m *mover) cutOver(ctx context.Context, out io.Writer, prefix string, quiet time.Duration) error {
	migration, err := m.attach(ctx)
	if err != nil {
		return err
	}
	if migration.CutOf(prefix) == nil {
		if migration, err = m.attempt(ctx, out, prefix, quiet); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "Muster owns %s\n", describe(prefix))
	// Nothing can stop a write to Consul between the last comparison and the cut.
	consul, err := readTree(ctx, m.consul, prefix)
	if err != nil {
		return fmt.Errorf("cannot look for late writes: %w", err)
	}
	return printLate(out, findLateWrites(migration, prefix, consul))
}

func printLate(out io.Writer, late []lateWrites) error {
	for _, l := range late {
		fmt.Fprintln(out, "Warning:", l)
	}
	if len(late) > 0 {
		return command.ExitStatus(2)
	}
	return nil
}

// attempt makes the cut, or leaves Consul's locks free again.
func (m *mover) attempt(ctx context.Context, out io.Writer, prefix string, quiet time.Duration) (*model.Migration, error) {
	migration, err := m.newAttempt(ctx)
	if err != nil || migration.CutOf(prefix) != nil {
		return migration, err
	}
	c := cut{mover: m, migration: migration, prefix: prefix, out: out}
	if migration, err = c.run(ctx, quiet); err == nil {
		return migration, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTime)
	defer cancel()
	// A cut whose answer was lost has been made by now, or never will be.
	migration, undoErr := m.newAttempt(ctx)
	switch {
	case migration != nil && migration.CutOf(prefix) != nil:
		return migration, nil
	case undoErr != nil:
		return nil, fmt.Errorf("%w; locks under the prefix may stay taken in Consul until this command is run again (%w)", err, undoErr)
	}
	return nil, fmt.Errorf("%w; Consul still owns %s", err, describe(prefix))
}

// cut is one attempt at a cut-over.
type cut struct {
	*mover
	migration *model.Migration
	prefix    string
	out       io.Writer
	// session is the guard's, if there are locks.
	session string
}

// read returns the keys that are to move, unless anyone else holds one.
func (c *cut) read(ctx context.Context) (t tree, err error) {
	if t, err = readTree(ctx, c.consul, c.prefix); err != nil {
		return t, err
	}
	t.keys = t.ownedByConsul(c.migration)
	var held []string
	for _, e := range t.keys {
		if e.Session != "" && e.Session != c.session {
			held = append(held, e.Key)
		}
	}
	if len(held) > 0 {
		err = fmt.Errorf("locks are held in Consul on %s; stop their holders, or have them release", consuldata.Quote(held, len(held)))
	}
	return t, err
}

func (c *cut) run(ctx context.Context, quiet time.Duration) (*model.Migration, error) {
	settled, err := c.guardLocks(ctx)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(c.out, "Comparing %d keys, and watching them in Consul for %v\n", len(settled.keys), quiet)
	if err := c.lift(ctx, settled.index); err != nil {
		return nil, err
	}
	if !notify.Sleep(ctx, quiet, nil) {
		return nil, context.Cause(ctx)
	}
	for try := 1; ; try++ {
		migration, err := c.commit(ctx, settled)
		if try == compareTries || !apiclient.IsStatus(err, http.StatusConflict) {
			return migration, err
		}
	}
}

// guardLocks takes the locks under the prefix, and returns the keys as they then are.
func (c *cut) guardLocks(ctx context.Context) (tree, error) {
	before, err := c.read(ctx)
	if err != nil {
		return before, err
	}
	var report consuldata.Report
	if err := errors.Join(c.checkNames(ctx, before.keys, &report), report.Err()); err != nil {
		return before, err
	}
	deleted, err := c.deletedLocks(ctx, before)
	if err != nil {
		return before, err
	}
	locks := slices.DeleteFunc(slices.Clone(before.keys), func(e *model.KVEntry) bool { return !isLock(e) })
	if len(locks)+len(deleted) == 0 {
		return before, nil
	}
	if _, err := c.take(ctx, model.SessionDelete, deleted); err != nil {
		return before, err
	}
	if c.session, err = c.take(ctx, model.SessionRelease, locks); err != nil {
		return before, err
	}
	after, err := c.read(ctx)
	if i := slices.IndexFunc(after.keys, func(e *model.KVEntry) bool { return isLock(e) && e.Session == "" }); err == nil && i >= 0 {
		err = fmt.Errorf("the lock %.200q is in use in Consul; stop its users", after.keys[i].Key)
	}
	return after, err
}

// take locks keys with a new session, which it returns.
func (c *cut) take(ctx context.Context, behavior string, keys []*model.KVEntry) (string, error) {
	if len(keys) == 0 {
		return "", nil
	}
	session, err := c.newGuard(ctx, c.migration.Attempt, behavior)
	if err != nil {
		return "", err
	}
	return session, c.guard(ctx, session, keys)
}

// deletedLocks returns a placeholder for each lock under the prefix that Muster has seen, and Consul has no key for now.
func (c *cut) deletedLocks(ctx context.Context, consul tree) (placeholders []*model.KVEntry, err error) {
	// The copies are read first: one that is deleted in between is then on the migration's list.
	copies, err := readTree(ctx, c.muster, c.prefix)
	if err != nil {
		return nil, err
	}
	migration, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.Clone(migration.DeletedLocks)
	for _, e := range copies.keys {
		if isLock(e) || e.Session != "" {
			names = append(names, e.Key)
		}
	}
	slices.Sort(names)
	for _, key := range slices.Compact(names) {
		_, exists := slices.BinarySearchFunc(consul.keys, key, func(e *model.KVEntry, key string) int { return strings.Compare(e.Key, key) })
		if !exists && strings.HasPrefix(key, c.prefix) && migration.CutOf(key) == nil {
			placeholders = append(placeholders, &model.KVEntry{Key: key, Flags: placeholderFlags})
		}
	}
	return placeholders, nil
}

// commit brings the copies up to date, checks that Consul's keys are still the settled ones, and makes the cut.
func (c *cut) commit(ctx context.Context, settled tree) (*model.Migration, error) {
	copies, err := readTree(ctx, c.muster, c.prefix)
	if err != nil {
		return nil, err
	}
	if err := c.checkSource(ctx, c.migration); err != nil {
		return nil, err
	}
	if err := c.copyKeys(ctx, keyChanges(settled.keys, copies.ownedByConsul(c.migration)), func(int) {}); err != nil {
		return nil, err
	}
	q := &model.MigrationCutOver{
		Cut:    model.MigrationCut{Prefix: c.prefix, Attempt: c.migration.Attempt, Index: settled.index, Keys: len(settled.keys)},
		Digest: model.DigestKeys(slices.Values(settled.keys)),
	}
	if c.prefix == "" {
		var report consuldata.Report
		if q.Revision, err = (&objectFollower{mover: c.mover}).sync(ctx, &report); err != nil || report.Err() != nil {
			return nil, errors.Join(err, report.Err())
		}
	}
	now, err := c.read(ctx)
	if err != nil {
		return nil, err
	}
	if written := touched(settled.keys, now.keys); len(written) > 0 {
		return nil, fmt.Errorf("something still writes %s in Consul; stop it first", consuldata.Quote(written, len(written)))
	}
	if err := c.checkSource(ctx, c.migration); err != nil {
		return nil, err
	}
	return c.step(ctx, model.MigrationStep{CutOver: q})
}

// touched names the keys that were written or deleted between two reads, even if they came back to the same value.
func touched(before, after []*model.KVEntry) (names []string) {
	was := map[string]uint64{}
	for _, e := range before {
		was[e.Key] = e.ModifyIndex
	}
	for _, e := range after {
		if was[e.Key] != e.ModifyIndex {
			names = append(names, e.Key)
		}
		delete(was, e.Key)
	}
	return append(names, slices.Sorted(maps.Keys(was))...)
}
