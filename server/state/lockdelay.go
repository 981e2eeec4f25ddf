package state

import (
	"iter"
	"slices"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/server/internal/db"
)

// LockDelay keeps a key from being locked, so that its last holder has time to notice the loss.
//
// With For set it lasts until LockDelaysEnd, which the leader sends by its monotonic clock. Until the cluster has
// capability 2 it lasts while entries are stamped before Until, which a step of the leader's clock can upset.
type LockDelay struct {
	Key   string
	Until time.Time
	For   time.Duration `since:"2" codec:",omitempty"`
	// Index tells this delay from a later one on the same key.
	Index uint64 `since:"2" codec:",omitempty"`
}

var lockDelayTable = db.NewTable("lock_delays", func(d *LockDelay) string { return d.Key })

// LockDelays yields every lock delay.
func LockDelays(r db.Reader) iter.Seq[*LockDelay] { return lockDelayTable.All(r) }

// LockDelaysEnd ends the delays with these keys and indexes.
var LockDelaysEnd = newCommand(6, capability.V2, func(tx *db.Tx, ended []LockDelay) (struct{}, error) {
	for _, e := range ended {
		if d := lockDelayTable.Get(tx, e.Key); d != nil && d.Index == e.Index {
			lockDelayTable.Delete(tx, e.Key)
		}
	}
	return struct{}{}, nil
})

func startLockDelay(tx *db.Tx, key string, length time.Duration) {
	d := &LockDelay{Key: key, Until: tx.Time().Add(length)}
	if Level(tx) >= capability.V2 {
		d.For, d.Index = length, tx.Index()
	}
	lockDelayTable.Put(tx, d)
}

func (d *LockDelay) holds(tx *db.Tx) bool {
	return d != nil && (d.For > 0 || tx.Time().Before(d.Until))
}

func lockDelayed(tx *db.Tx, key string) bool { return lockDelayTable.Get(tx, key).holds(tx) }

func reapLockDelays(tx *db.Tx) {
	for _, d := range slices.Collect(lockDelayTable.All(tx)) {
		if !d.holds(tx) {
			lockDelayTable.Delete(tx, d.Key)
		}
	}
}
