package state

import "example.com/muster/server/internal/db"

// kvDomain uses the command codes 1 to 19.
func kvDomain() domain {
	return domain{
		tables: []db.AnyTable{
			kvTable, kvTombstones, kvMarks, lockDelayTable, sessionTable, sessionTombstones, leaseTable,
		},
		commands: []anyCommand{KVApply, TombstonesReap, SessionCreate, SessionsEnd, TxnApply, LockDelaysEnd},
	}
}
