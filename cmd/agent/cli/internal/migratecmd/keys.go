package migratecmd

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

func checkPrefix(prefix string) error {
	if strings.HasPrefix(prefix, "/") || !utf8.ValidString(prefix) {
		return command.UsageError(fmt.Sprintf("no key begins with %.100q; write the prefix in UTF-8, without a leading slash", prefix))
	}
	return nil
}

// tree is the keys under a prefix at one moment, in order.
type tree struct {
	keys  []*model.KVEntry
	index uint64
}

func readTree(ctx context.Context, s side, prefix string) (t tree, err error) {
	// Consul redirects a path with "//" or ".." in it, but lists such keys under a shorter prefix.
	shorter := prefix
	for _, odd := range []string{"//", "/.", "./"} {
		shorter, _, _ = strings.Cut(shorter, odd)
	}
	t.keys, t.index, err = get[[]*model.KVEntry](ctx, s, "/v1/kv/"+strings.TrimRight(shorter, "."), "recurse")
	// Only the 404 for no keys has an index. Any other may be a proxy's, and says nothing about them.
	if apiclient.IsStatus(err, http.StatusNotFound) && t.index > 0 {
		err = nil
	}
	t.keys = slices.DeleteFunc(t.keys, func(e *model.KVEntry) bool { return e == nil || isPlaceholder(e) || !strings.HasPrefix(e.Key, prefix) })
	slices.SortFunc(t.keys, func(a, b *model.KVEntry) int { return strings.Compare(a.Key, b.Key) })
	return t, err
}

// ownedByConsul leaves out the keys that have been cut over.
func (t tree) ownedByConsul(m *model.Migration) []*model.KVEntry {
	return slices.DeleteFunc(slices.Clone(t.keys), func(e *model.KVEntry) bool { return m.CutOf(e.Key) != nil })
}

// checkNames refuses keys whose names are not UTF-8, which JSON gives back changed.
func (m *mover) checkNames(ctx context.Context, keys []*model.KVEntry, report *consuldata.Report) error {
	for i, e := range keys {
		if !strings.ContainsRune(e.Key, utf8.RuneError) {
			continue
		}
		_, _, err := get[[]*model.KVEntry](ctx, m.consul, "/v1/kv/"+e.Key)
		if apiclient.IsStatus(err, http.StatusNotFound) || (i > 0 && keys[i-1].Key == e.Key) {
			report.Refuse("key %.200q: its name is not UTF-8, so the API cannot list it; rename or delete it", e.Key)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// keyChanges returns what makes the copies equal to the originals. Both are in order.
func keyChanges(originals, copies []*model.KVEntry) (changes []model.KVChange) {
	for len(originals) > 0 || len(copies) > 0 {
		if len(originals) == 0 || (len(copies) > 0 && copies[0].Key < originals[0].Key) {
			changes, copies = append(changes, model.KVChange{KVEntry: model.KVEntry{Key: copies[0].Key}, Deleted: true}), copies[1:]
			continue
		}
		want, have := *originals[0], &model.KVEntry{}
		if originals = originals[1:]; len(copies) > 0 && copies[0].Key == want.Key {
			have, copies = copies[0], copies[1:]
		}
		if have.Key != want.Key || have.Flags != want.Flags || have.LockIndex != want.LockIndex ||
			(have.Session == "") != (want.Session == "") || !bytes.Equal(have.Value, want.Value) {
			if want.Session != "" {
				want.Session = model.HeldInConsul
			}
			changes = append(changes, model.KVChange{KVEntry: want})
		}
	}
	return changes
}

// copyKeys sends changes, and tells done how many are left after each step.
func (m *mover) copyKeys(ctx context.Context, changes []model.KVChange, done func(left int)) error {
	left := len(changes)
	return inSteps(changes, stepKeys, func(run []model.KVChange) error {
		_, err := m.step(ctx, model.MigrationStep{Keys: run})
		if left -= len(run); err == nil {
			done(left)
		}
		return err
	})
}

// lateWrites is what has been done in Consul under a prefix since Muster has owned it. None of it is in Muster.
type lateWrites struct {
	Prefix  string
	Written []string
	// Locked are those of the written keys that have a holder in Consul.
	Locked  []string `json:",omitempty"`
	Deleted int
}

func (l lateWrites) String() string {
	var parts []string
	if len(l.Written) > 0 {
		parts = append(parts, "written: "+consuldata.Quote(l.Written, len(l.Written)))
	}
	if len(l.Locked) > 0 {
		parts = append(parts, "LOCKED: "+consuldata.Quote(l.Locked, len(l.Locked)))
	}
	if l.Deleted > 0 {
		parts = append(parts, fmt.Sprintf("%d deleted", l.Deleted))
	}
	return fmt.Sprintf("writes still reach Consul under %q, which Muster owns (%s); move the writer, and repeat them in Muster if they matter", l.Prefix, strings.Join(parts, "; "))
}

// findLateWrites looks at the cuts under prefix, in Consul's keys there, which were read after those cuts were made.
func findLateWrites(m *model.Migration, prefix string, consul tree) (late []lateWrites) {
	found, survivors := map[*model.MigrationCut]*lateWrites{}, map[*model.MigrationCut]int{}
	for i := range m.Cuts {
		found[&m.Cuts[i]] = &lateWrites{Prefix: m.Cuts[i].Prefix}
	}
	for _, e := range consul.keys {
		cut := m.CutOf(e.Key)
		if cut == nil {
			continue
		}
		if e.CreateIndex <= cut.Index {
			survivors[cut]++
		}
		if l := found[cut]; e.ModifyIndex > cut.Index {
			if l.Written = append(l.Written, e.Key); e.Session != "" {
				l.Locked = append(l.Locked, e.Key)
			}
		}
	}
	for i := range m.Cuts {
		cut := &m.Cuts[i]
		l := found[cut]
		if l.Deleted = cut.Keys - survivors[cut]; strings.HasPrefix(cut.Prefix, prefix) && (l.Deleted > 0 || len(l.Written) > 0) {
			late = append(late, *l)
		}
	}
	return late
}
