package state

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// migrating is a store with a migration under way.
type migrating struct {
	*testing.T
	*kvLog
}

func startMigration(t *testing.T) migrating {
	m := migrating{t, newKVLog()}
	m.must(model.MigrationStep{Begin: &model.Migration{Servers: []string{"a"}}})
	return m
}

func (m migrating) view() *db.View { return m.store.View() }

func (m migrating) try(q model.MigrationStep) error {
	q.ID = "m"
	_, err := MigrationStep.propose(m.Context(), m.kvLog, q)
	return err
}

func (m migrating) must(q model.MigrationStep) {
	m.Helper()
	if err := m.try(q); err != nil {
		m.Fatal(err)
	}
}

func (m migrating) refuse(q model.MigrationStep, want string) {
	m.Helper()
	before := m.view().Checksum()
	if err := m.try(q); err == nil || !strings.Contains(err.Error(), want) || m.view().Checksum() != before {
		m.Errorf("want a refusal with %q and no change; got %v", want, err)
	}
}

func (m migrating) cutOver(prefix string) model.MigrationStep {
	now := Migration(m.view())
	return model.MigrationStep{CutOver: &model.MigrationCutOver{
		Cut: model.MigrationCut{Prefix: prefix, Attempt: now.Attempt}, Revision: now.Revision, Digest: model.DigestKeys(copies(m.view(), now, prefix)),
	}}
}

func copyOf(key, value string) model.MigrationStep {
	return model.MigrationStep{Keys: []model.KVChange{{KVEntry: model.KVEntry{Key: key, Value: []byte(value)}}}}
}

func TestOnlyAKeysOwnerChangesIt(t *testing.T) {
	names := []string{"a", "a/", "a/1", "a/b/1", "a/b/2", "ab", "b/1", "b/2", "c"}
	prefixes := []string{"a/b/", "a/", "b/1", "b/", "a"}
	verbs := []model.KVVerb{model.KVSet, model.KVCAS, model.KVLock, model.KVUnlock, model.KVDelete, model.KVDeleteCAS, model.KVDeleteTree}
	accepted, refused := 0, 0
	for seed := range uint64(40) {
		r, m, ctx := rand.New(rand.NewPCG(seed, 0)), startMigration(t), t.Context()
		var cuts []string
		ours := func(key string) bool {
			return slices.ContainsFunc(cuts, func(p string) bool { return strings.HasPrefix(key, p) })
		}
		keys := func(owned bool) []*model.KVEntry {
			all, _ := KVList(m.view(), "", func(key string) bool { return ours(key) == owned })
			return all
		}
		randomOp := func() *model.KVOp {
			op := &model.KVOp{Verb: verbs[r.IntN(len(verbs))], Key: names[r.IntN(len(names))], Value: fmt.Append(nil, r.Int()), Session: "s"}
			if op.Index = modifyIndexOf(kvTable.Get(m.view(), op.Key)); op.Verb == model.KVDeleteTree {
				op.Key = op.Key[:r.IntN(len(op.Key)+1)]
			}
			return op
		}
		for range 150 {
			_, _ = CatalogRegister.Run(ctx, m.kvLog, model.RegisterRequest{Node: "n"})
			_, _ = SessionCreate.Run(ctx, m.kvLog, model.Session{ID: "s", Node: "n", Behavior: []string{model.SessionDelete, model.SessionRelease}[r.IntN(2)]})
			theirs, mine, byConsul := keys(false), keys(true), false
			switch n := r.IntN(40); {
			case n == 0:
				if prefix := prefixes[r.IntN(len(prefixes))]; !ours(prefix) {
					m.must(m.cutOver(prefix))
					cuts = append(cuts, prefix)
				}
				if slices.ContainsFunc(keys(true), func(e *model.KVEntry) bool { return e.Session == model.HeldInConsul }) {
					t.Fatalf("seed %d: a key of Muster's is held in Consul", seed)
				}
				continue
			case n < 12:
				byConsul = true
				m.must(model.MigrationStep{Keys: []model.KVChange{{Deleted: n < 4, KVEntry: model.KVEntry{
					Key: names[r.IntN(len(names))], Value: fmt.Append(nil, r.Int()), Session: []string{"", model.HeldInConsul}[r.IntN(2)],
				}}}})
			case n < 14:
				_, _ = SessionsEnd.Run(ctx, m.kvLog, []string{"s", model.HeldInConsul})
			case n < 15:
				_, _ = CatalogDeregister.Run(ctx, m.kvLog, model.DeregisterRequest{Node: "n"})
			case n < 25:
				a, b := randomOp(), randomOp()
				if resp, _ := TxnApply.Run(ctx, m.kvLog, []model.TxnOp{{KV: a}, {KV: b}}); resp.Errors == nil && (!ours(a.Key) || !ours(b.Key)) {
					t.Fatalf("seed %d: a transaction with %+v and %+v was acknowledged", seed, a, b)
				}
			default:
				op := randomOp()
				if _, err := KVApply.Run(ctx, m.kvLog, *op); rpc.Is(err, rpc.Conflict) == ours(op.Key) {
					t.Fatalf("seed %d: %+v with the cuts %q: %v", seed, op, cuts, err)
				} else if err == nil {
					accepted++
				} else {
					refused++
				}
			}
			before, after := theirs, keys(false)
			if byConsul {
				before, after = mine, keys(true)
			}
			if !slices.Equal(before, after) {
				t.Fatalf("seed %d: keys were changed by one that does not own them:\n%s", seed, cmp.Diff(before, after))
			}
		}
	}
	if accepted < 200 || refused < 200 {
		t.Errorf("only %d writes were accepted and %d refused", accepted, refused)
	}
}

func TestACopyCannotGuardAWrite(t *testing.T) {
	m := startMigration(t)
	m.must(model.MigrationStep{Keys: []model.KVChange{{KVEntry: model.KVEntry{Key: "lock", Session: model.HeldInConsul}}}})
	m.must(m.cutOver("mine/"))
	session := model.TxnOp{KV: &model.KVOp{Verb: model.KVCheckSession, Key: "lock", Session: model.HeldInConsul}}
	for _, guard := range []model.TxnOp{
		session, {KV: &model.KVOp{Verb: model.KVCheckIndex, Key: "lock", Index: m.index - 1}},
		{KV: &model.KVOp{Verb: model.KVCheckNotExists, Key: "none"}}, {KV: &model.KVOp{Verb: model.KVGet, Key: "lock"}},
	} {
		resp, _ := TxnApply.Run(t.Context(), m.kvLog, []model.TxnOp{guard, {KV: &model.KVOp{Verb: model.KVSet, Key: "mine/a"}}})
		if len(resp.Errors) != 1 || !strings.Contains(resp.Errors[0].What, "Consul still owns") {
			t.Errorf("%s: %+v", guard.KV.Verb, resp)
		}
	}
	if TxnRead(m.view(), []model.TxnOp{session}).Errors == nil || TxnRead(m.view(), []model.TxnOp{{KV: &model.KVOp{Verb: model.KVGet, Key: "lock"}}}).Errors != nil {
		t.Error("a copy vouches for a lock, or cannot be read")
	}
}

func TestACutIsMadeOnlyOnWhatWasCompared(t *testing.T) {
	m := startMigration(t)
	m.must(copyOf("a/1", "new"))
	compared := m.cutOver("a/")
	m.must(copyOf("a/1", "from a run that was killed"))
	m.refuse(compared, "differ")
	m.must(copyOf("a/1", "new"))
	m.must(model.MigrationStep{NewAttempt: true})
	m.refuse(compared, "another cut-over")

	ahead := m.cutOver("a/")
	ahead.CutOver.Cut.Index = 1 << 30
	m.refuse(ahead, "fencing token")
	all := m.cutOver("")
	m.must(model.MigrationStep{Objects: &model.MigrationObjects{}})
	m.refuse(all, "ACLs or queries have changed")
	m.refuse(model.MigrationStep{Objects: &model.MigrationObjects{}}, "another run")
	m.refuse(model.MigrationStep{End: model.MigrationFinish}, "cutover -all")
	m.refuse(model.MigrationStep{Servers: []string{"b"}}, "another Consul cluster")
	m.refuse(model.MigrationStep{}, "empty")

	m.must(copyOf("b", "Consul's"))
	m.must(m.cutOver("a/"))
	m.must(model.MigrationStep{End: model.MigrationAbort})
	if keys, _ := KVKeys(m.view(), "", "", func(string) bool { return true }); !slices.Equal(keys, []string{"a/1"}) {
		t.Errorf("an abort left %q", keys)
	}
	m.refuse(copyOf("b", "late"), "not under way")
	m.refuse(model.MigrationStep{Begin: &model.Migration{Servers: []string{"a"}}}, `already has the key "a/1"`)
}

func TestMirrorsNeverTouchWhatIsMustersOwn(t *testing.T) {
	const id = "adf4238a-882b-9ddc-4a9d-5b6758e4159e"
	m := startMigration(t)
	mirror := func(node, id, of string) model.MirrorEdit {
		return model.MirrorEdit{Register: &model.RegisterRequest{
			Node: node, ID: id, NodeMeta: map[string]string{model.MirrorMeta: of}, Service: &model.NodeService{ID: "web", Service: "web"},
		}}
	}
	m.must(model.MigrationStep{Mirror: []model.MirrorEdit{mirror("moves", "", model.MirrorOfAgent), mirror("stays", "", model.MirrorOfAgent)}})
	if _, err := MemberSet.Run(t.Context(), m.kvLog, Membership{Name: "moves", ID: id, Address: "192.0.2.1", Alive: true}); err != nil {
		t.Fatal(err)
	}
	// These were planned before the agent came.
	m.must(model.MigrationStep{Mirror: []model.MirrorEdit{
		mirror("moves", "", model.MirrorOfAgent), {Deregister: &model.DeregisterRequest{Node: "Moves"}}, mirror("external", id, model.MirrorOfExternal),
	}})
	m.refuse(model.MigrationStep{Mirror: []model.MirrorEdit{mirror("unmarked", "", "")}}, "its mark")
	m.must(m.cutOver(""))
	m.must(model.MigrationStep{End: model.MigrationFinish})
	all, _ := WholeCatalog(m.view(), func(int) {})
	if len(all) != 2 || all[0].Node.Node != "external" || len(all[0].Node.Meta) != 0 || all[1].Node.ID != id || len(all[0].Services)+len(all[1].Services) != 2 {
		t.Errorf("the catalog has %s", cmp.Diff(nil, all))
	}
}

func TestFollowingLeavesMustersOwnACLsAlone(t *testing.T) {
	m := startMigration(t)
	objects := func(list ...model.CopiedObject) model.MigrationStep {
		return model.MigrationStep{Objects: &model.MigrationObjects{Revision: Migration(m.view()).Revision, Objects: list}}
	}
	policy := func(id, name, version string) model.CopiedObject {
		return model.CopiedObject{CopyVersion: model.CopyVersion{Kind: model.CopyPolicy, ID: id, Version: version}, Policy: &model.ACLPolicy{ID: id, Name: name}}
	}
	method := func(version string) model.CopiedObject {
		return model.CopiedObject{CopyVersion: model.CopyVersion{Kind: model.CopyAuthMethod, ID: "pods", Version: version}, AuthMethod: &model.ACLAuthMethod{Name: "Pods"}}
	}
	if _, err := ACLPolicySet.Run(t.Context(), m.kvLog, ACLSetArgs[model.ACLPolicy]{model.ACLPolicy{ID: "own", Name: "own"}, true}); err != nil {
		t.Fatal(err)
	}
	m.refuse(objects(policy("1", "Own", "1-1")), "one of its own")
	m.refuse(objects(policy(model.ACLManagementPolicyID, "weaker", "1-1")), "malformed")
	m.must(objects(policy("1", "a", "1-1"), policy("2", "b", "2-2"), method("3-3")))
	m.must(objects(policy("1", "b", "1-4"), policy("2", "a", "2-5"), policy("own", "", "")))
	if v := m.view(); ACLPolicy(v, model.ACLLink{Name: "own"}) == nil || ACLPolicy(v, model.ACLLink{Name: "a"}).ID != "2" {
		t.Error("a policy of Muster's was deleted, or names were not exchanged")
	}

	login := model.ACLToken{AccessorID: "t", SecretID: "secret", AuthMethod: "Pods"}
	if _, err := ACLTokenSet.propose(t.Context(), m.kvLog, ACLSetArgs[model.ACLToken]{login, true}); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		version string
		valid   bool
	}{{"3-6", true}, {"7-7", false}} {
		if m.must(objects(method(step.version))); (ACLToken(m.view(), "t") != nil) != step.valid {
			t.Errorf("after version %s of its method, a login's validity is not %t", step.version, step.valid)
		}
	}
	m.must(m.cutOver(""))
	m.refuse(objects(policy("1", "", "")), "cut over")
}

func TestALockThatIsSeizedFromConsulWaitsOutALockDelay(t *testing.T) {
	m := startMigration(t)
	held := copyOf("held", "")
	held.Keys[0].Session = model.HeldInConsul
	m.must(held)
	m.must(copyOf("free", ""))
	m.must(model.MigrationStep{End: model.MigrationSeize})
	_, _ = CatalogRegister.Run(t.Context(), m.kvLog, model.RegisterRequest{Node: "n"})
	_, _ = SessionCreate.Run(t.Context(), m.kvLog, model.Session{ID: "s", Node: "n"})
	for key, want := range map[string]bool{"held": false, "free": true} {
		if got, err := KVApply.Run(t.Context(), m.kvLog, model.KVOp{Verb: model.KVLock, Key: key, Session: "s"}); got != want || err != nil {
			t.Errorf("locking %q gave %t, %v", key, got, err)
		}
	}
}
