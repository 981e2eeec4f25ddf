package state

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// backupDomain uses the command codes 110 to 119.
func backupDomain() domain {
	return domain{tables: []db.AnyTable{backupClaims, restorations}, commands: []anyCommand{BackupClaimSet}}
}

// BackupClaim records that a cluster has held the claim on a backup target.
type BackupClaim struct {
	Target string `since:"2" codec:",omitempty"`
	// Cluster includes the generation.
	Cluster string `since:"2" codec:",omitempty"`
	// LostTo is the cluster that has taken the claim over, if one has.
	LostTo string `since:"2" codec:",omitempty"`
}

var backupClaims = db.NewTable("backup_claims", func(c *BackupClaim) string { return c.Target })

// BackupClaimOn returns the record for a target, or the zero one.
func BackupClaimOn(r db.Reader, target string) BackupClaim {
	if row := backupClaims.Get(r, target); row != nil {
		return *row
	}
	return BackupClaim{}
}

// BackupClaimSet stores the record.
var BackupClaimSet = newCommand(110, capability.V2, func(tx *db.Tx, c BackupClaim) (struct{}, error) {
	backupClaims.Put(tx, &c)
	return struct{}{}, nil
})

// Fingerprint is equal for states that differ only in what changes by itself in an idle cluster: coordinates,
// the output of checks, and the records of deletions.
func Fingerprint(v *db.View) uint64 {
	r := v.Untracked()
	sum := r.Checksum() - coordinateTable.Share(r) - markTable.Share(r) - checkTable.Share(r) -
		kvTombstones.Share(r) - sessionTombstones.Share(r) - kvMarks.Share(r)
	for c := range checkTable.All(r) {
		steady := *c
		steady.Output, steady.RaftIndex = "", model.RaftIndex{}
		sum += checkTable.Hash(&steady)
	}
	return sum
}
