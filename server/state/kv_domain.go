package state

import "example.com/muster/server/internal/db"

// kvDomain uses the command codes 1 to 19, and 120 to 129 for moves from Consul.
func kvDomain() domain {
	return domain{
		tables: []db.AnyTable{
			kvTable, kvTombstones, kvMarks, lockDelayTable, sessionTable, sessionTombstones, leaseTable,
			migrationTable, copyTable,
		},
		commands: []anyCommand{KVApply, TombstonesReap, SessionCreate, SessionsEnd, TxnApply, LockDelaysEnd, MigrationStep},
	}
}
