package keeper

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/backup/backuptest"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/internal/snapshot"
)

func (s *site) wantObstacle(want fault.Code) {
	s.t.Helper()
	permitted, why := s.keeper.Obstacle()
	if permitted != (want == "") || (want != "" && (why == nil || why.Code != want)) {
		s.t.Fatalf("permitted: %t, because of %v; want %q", permitted, why, want)
	}
	if want != "" && s.keeper.Claim(s.t.Context(), "twin") == nil {
		s.t.Fatal("the claim was granted all the same")
	}
}

func TestFreshServersWaitOutTheClaimOnTheirOwnClock(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		// The holder's timeout counts, if it is the longer.
		hasty := func(o *Options) { o.Timeout = timeout / 10 }
		live, fresh := newSite(t, target, "live").save("1"), newSite(t, target, "", hasty)
		elsewhere := newSite(t, target, "", func(o *Options) { o.Datacenter = "dc2" })
		for range 60 {
			pass(time.Second)
			fresh.wantObstacle(fault.BackupClaimed)
		}
		live.stop()
		pass(timeout * 3 / 4)
		fresh.wantObstacle(fault.BackupClaimed)
		// Time in which the target was down is no sign of death.
		fresh.through(refusing())
		pass(2 * timeout)
		fresh.wantObstacle(fault.BackupUnreadable)
		fresh.through(backuptest.Direct)
		pass(timeout - time.Second)
		fresh.wantObstacle(fault.BackupClaimed)
		pass(2 * time.Second)
		fresh.wantObstacle("")
		// Nor is time in which it took no writes.
		fresh.through(refusing(backuptest.SwapClaim))
		if err := fresh.keeper.Claim(t.Context(), "new"); !errors.Is(err, errDown) {
			t.Fatal(err)
		}
		fresh.through(backuptest.Direct)
		pass(timeout - time.Second)
		fresh.wantObstacle(fault.BackupUnreadable)
		pass(2 * time.Second)
		fresh.wantObstacle("")
		elsewhere.wantObstacle(fault.BackupClaimed)
	})
}

func TestALiveClusterWhoseClaimIsDeletedGetsNoTwin(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		newSite(t, target, "live").save("1")
		target.DropClaim()
		fresh := newSite(t, target, "")
		for range 60 {
			fresh.wantObstacle(fault.BackupClaimed)
			pass(time.Second)
		}
	})
}

func TestOnlyCertainDamageIsSkipped(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		key, _ := backup.NewKey()
		other, _ := backup.NewKey()
		newSite(t, target, "old", withKeys(t, key)).save("1", "2", "3").stop()
		names, s := wantArchives(t, target, 3), succeed(t, target, "new")
		s.wantNoFirstState(fault.RestoreFailed, "no key")
		s.start(withKeys(t, other))
		s.wantNoFirstState(fault.RestoreFailed, "another key")
		s.start(withKeys(t, other, key))
		for _, op := range []backuptest.Op{backuptest.ReadClaim, backuptest.List, backuptest.Get, backuptest.SwapClaim} {
			s.through(refusing(op))
			s.wantNoFirstState(fault.BackupUnreadable, errDown.Error())
		}
		s.through(func(_ context.Context, op backuptest.Op, run func() error) error {
			if op == backuptest.Get {
				return nil
			}
			return run()
		})
		s.wantNoFirstState(fault.BackupUnreadable, "0 bytes of")
		s.through(backuptest.Direct)
		s.wantRestored("3")

		// To age, this looks like another key.
		target.Edit(names[2], func(data []byte) []byte { return bytes.Replace(data, []byte("X25519"), []byte("Y25519"), 1) })
		s.wantRestored("2", names[2])
		target.Edit(names[1], func(data []byte) []byte { return data[:len(data)-1] })
		s.wantRestored("1", names[2], names[1])
		target.Edit(names[2], remove)
		s.wantRestored("1", "missing", names[1])
		target.Edit(names[0], flip)
		s.wantNoFirstState(fault.RestoreFailed, "no sound archive")
		target.Edit(names[1], remove)
		target.Edit(names[0], remove)
		s.wantNoFirstState(fault.RestoreFailed, "missing")
		target.DropClaim()
		s.wantNoFirstState(fault.BackupUnreadable, "lacks the claim")
	})
}

func TestEachHeirStartsAboveAllBeforeIt(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		newSite(t, target, "0").save("1").stop()
		var last uint64
		// None of these lives to save an archive.
		for _, cluster := range []string{"1", "2", "3"} {
			s := succeed(t, target, cluster)
			floor := s.wantRestored("1").View().Index()
			if again := s.wantRestored("1").View().Index(); floor < last+leap || again != floor {
				t.Fatalf("after %d come %d and, at the second attempt, %d", last, floor, again)
			}
			s.stop()
			last = floor
		}
	})
}

func TestFoundersWhoLostTheClaimBeforeTheyServedWaitForIt(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		newSite(t, target, "old").save("1").stop()
		slow := succeed(t, target, "slow")
		slow.stop()
		quick := succeed(t, target, "quick")
		slow.start()
		pass(2 * timeout)
		slow.wantNoFirstState(fault.BackupClaimed, "quick")
		floor := quick.wantRestored("1").View().Index()
		quick.stop()
		pass(2 * timeout)
		if got := slow.wantRestored("1").View().Index(); got < floor+leap {
			t.Errorf("%d comes after %d", got, floor)
		}
	})
}

func TestAnEmptyStartLeavesTheOldArchivesAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		newSite(t, target, "old").save("1", "2").stop()
		old, s := wantArchives(t, target, 2), succeed(t, target, "new", func(o *Options) { o.RestoreWhenEmpty = false })
		if first, err := s.keeper.FirstState(t.Context()); err != nil || first.View().Index() < leap {
			t.Fatalf("got %v, %v", first, err)
		}
		if s.save("a", "b", "c", "d").wantState(model.BackupOK); !slices.Equal(wantArchives(t, target, 5)[:2], old) {
			t.Errorf("%q became %q", old, target.Names())
		}
	})
}

func TestAnArchiveOfAnyNameSeedsANewTarget(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		newSite(t, target, "old").save("1").stop()
		seeded := backuptest.NewTarget()
		target.Edit(target.Names()[0], func(data []byte) []byte {
			seeded.Edit("by-hand.snap", func([]byte) []byte { return data })
			return data
		})
		newSite(t, seeded, "").wantObstacle("")
		succeed(t, seeded, "new").wantRestored("1")
		if first, err := succeed(t, backuptest.NewTarget(), "first").keeper.FirstState(t.Context()); first != nil || err != nil {
			t.Errorf("an unused target gave %v, %v", first, err)
		}
	})
}

func TestConsulsSnapshotInATargetIsNotCalledDamaged(t *testing.T) {
	inBubble(t, func(t *testing.T, target *backuptest.Target) {
		var archive bytes.Buffer
		consuls := []byte("\x81\xa9LastIndex\x07")
		if err := snapshot.Write(&archive, snapshot.Meta{Version: snapshot.Version, Size: int64(len(consuls))}, bytes.NewReader(consuls)); err != nil {
			t.Fatal(err)
		}
		target.Edit("consul-1.snap", func([]byte) []byte { return archive.Bytes() })
		succeed(t, target, "new").wantNoFirstState(fault.RestoreFailed, "it is Consul's")
	})
}
