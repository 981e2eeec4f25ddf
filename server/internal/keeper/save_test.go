package keeper

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/backup/backuptest"
	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

func TestAnIdleClusterKeepsItsHistory(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		target.Edit("by-hand.snap", func([]byte) []byte { return []byte("not the servers' to delete") })
		s := newSite(t, target, "one")
		register := func(output string) {
			node := model.RegisterRequest{Node: "n", Address: "127.0.0.1", Check: &model.HealthCheck{Node: "n", CheckID: "c", Status: model.HealthPassing, Output: output}}
			if _, err := state.CatalogRegister.Run(t.Context(), s, node); err != nil {
				t.Fatal(err)
			}
		}
		register("")
		s.save("1", "2", "3", "4", "5")
		history := wantArchives(t, target, 4)
		for range 10 {
			register(time.Now().String())
			pass(interval)
			s.start()
		}
		if status := s.wantState(model.BackupOK); !slices.Equal(target.Names(), history) || status.AgeSeconds > 60 || status.Last.Name != history[3] {
			t.Errorf("%q became %q, with the status %+v", history, target.Names(), status)
		}
		// It does replace an archive that has gone, at once, and one that has rotted, within a day.
		target.Edit(history[3], remove)
		pass(interval)
		rotten := wantArchives(t, target, 4)[3]
		target.Edit(rotten, flip)
		if pass(verifyEvery + interval); slices.Max(target.Names()) == rotten {
			t.Error("the rot was not noticed")
		}
	})
}

func TestNewTermsKeepToTheSchedule(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		s := newSite(t, target, "one").save("1")
		s.stop()
		for term := range 15 {
			_, _ = state.KVApply.Run(t.Context(), s, model.KVOp{Verb: model.KVSet, Key: "key", Flags: uint64(term)})
			ctx, cancel := context.WithTimeout(t.Context(), interval/10)
			_ = s.keeper.Lead(ctx)
			cancel()
		}
		wantArchives(t, target, 3)
		if last := s.keeper.knowledge().own.Last; last.Serial != 3 {
			t.Errorf("two and a half intervals ended with %+v", last)
		}
	})
}

func TestNoArchiveGoesUntilANewerOneHasBeenReadBack(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		s := newSite(t, target, "one").save("1", "2", "3")
		history := wantArchives(t, target, 3)
		garbling := func(_ context.Context, op backuptest.Op, run func() error) error {
			err := run()
			if op == backuptest.Put {
				target.Edit(slices.Max(target.Names()), flip)
			}
			return err
		}
		for _, path := range []backuptest.Path{garbling, refusing(backuptest.Get), refusing(backuptest.Put), refusing(backuptest.SwapClaim), refusing()} {
			s.through(path)
			s.save("4", "5", "6")
			if status := s.wantState(model.BackupFailing); !slices.Equal(target.Names(), history) || status.AgeSeconds < 170 {
				t.Fatalf("%q became %q, with the status %+v", history, target.Names(), status)
			}
		}
		s.through(backuptest.Direct)
		pass(interval)
		if s.wantState(model.BackupOK); !slices.Equal(wantArchives(t, target, 3)[:2], history[1:]) {
			t.Errorf("%q became %q", history, target.Names())
		}
	})
}

// The server stands still at each of its operations in turn, for long enough to lose its claim.
func TestAClusterThatLostItsClaimChangesNothingMore(t *testing.T) {
	for stallAt := range int64(12) {
		t.Run("", func(t *testing.T) {
			inBubble(t, func(t *testing.T, target *backuptest.Target) {
				old := newSite(t, target, "old").save("1", "2", "3")
				var operations, late atomic.Int64
				var thawed atomic.Bool
				thaw := make(chan struct{})
				old.through(func(_ context.Context, op backuptest.Op, run func() error) error {
					begunLate := thawed.Load()
					if operations.Add(1) > stallAt {
						<-thaw
					}
					err := run()
					if begunLate && op.Writes() && err == nil {
						late.Add(1)
					}
					return err
				})
				old.save("4")
				heir := succeed(t, target, "heir")
				thawed.Store(true)
				close(thaw)
				old.save("5")
				old.wantState(model.BackupClaimLost)

				// Nor does it after a restart, with the target free.
				heir.stop()
				target.DropClaim()
				old.start()
				if old.save("6", "7").wantState(model.BackupClaimLost); late.Load() > 0 {
					t.Errorf("it changed the target %d times", late.Load())
				}
			})
		})
	}
}

func TestARunningClusterTakesOnlyATargetThatIsFree(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		newSite(t, target, "dead").save("1", "2", "3").stop()
		theirs, s := wantArchives(t, target, 3), newSite(t, target, "other").save("a", "b")
		s.wantState(model.BackupClaimLost)
		wantArchives(t, target, 3)
		target.DropClaim()
		if s.save("c", "d", "e", "f").wantState(model.BackupOK); !slices.Equal(wantArchives(t, target, 6)[:3], theirs) {
			t.Errorf("the other cluster's %q became %q", theirs, target.Names())
		}
		// It writes its own claim again, and still knows which archives are its own.
		target.DropClaim()
		s.save("g", "h").wantState(model.BackupOK)
		wantArchives(t, target, 6)
	})
}

func TestARecoveredClusterInheritsTheClaimFromTheServersThatItDropped(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		dropped, survivor := newSite(t, target, "one").save("1"), newSite(t, target, "one").save("1")
		dropped.stop()
		survivor.stop()
		survivor.cluster.Store(new("one.RECOVERY"))
		survivor.start()
		survivor.save("2").wantState(model.BackupOK)
		dropped.start()
		dropped.save("3").wantState(model.BackupClaimLost)
		survivor.save("4").wantState(model.BackupOK)
	})
}

func TestANewKeyGetsAnArchiveOfItsOwn(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		first, _ := backup.NewKey()
		second, _ := backup.NewKey()
		s := newSite(t, target, "one").save("1")
		s.start(withKeys(t, first))
		s.start(withKeys(t, second, first))
		s.start(withKeys(t, second))
		wantArchives(t, target, 3)
		s.stop()
		succeed(t, target, "two", withKeys(t, second)).wantRestored("1")
	})
}

func TestAChangeOfTheKeysOwnerIsSavedWithoutWaitingForTheInterval(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		s := newSite(t, target, "old", func(o *Options) { o.Interval, o.Retain = time.Hour, 0 })
		step := func(q model.MigrationStep, archives int) {
			t.Helper()
			q.ID = "m"
			if _, err := state.MigrationStep.Run(t.Context(), s, q); err != nil {
				t.Fatal(err)
			}
			pass(timeout / 5)
			wantArchives(t, target, archives)
		}
		_, _ = state.KVApply.Run(t.Context(), s, model.KVOp{Verb: model.KVSet, Key: "key", Value: []byte("1")})
		pass(time.Second)
		step(model.MigrationStep{Begin: &model.Migration{Servers: []string{"a"}, Cuts: []model.MigrationCut{{Prefix: "key"}}}}, 2)
		step(model.MigrationStep{NewAttempt: true}, 2)
		step(model.MigrationStep{CutOver: &model.MigrationCutOver{
			Cut: model.MigrationCut{Prefix: "a/", Attempt: 1}, Digest: model.DigestKeys(slices.Values([]*model.KVEntry{})),
		}}, 3)
		// A target that is down is not hammered, and is caught up with.
		var tries atomic.Int64
		s.through(func(_ context.Context, op backuptest.Op, run func() error) error {
			if op == backuptest.Put {
				tries.Add(1)
				return errDown
			}
			return run()
		})
		step(model.MigrationStep{End: model.MigrationAbort}, 3)
		pass(time.Minute)
		s.through(backuptest.Direct)
		if pass(2 * time.Minute); tries.Load() > 6 {
			t.Errorf("it tried %d times", tries.Load())
		}
		wantArchives(t, target, 4)
	})
}
