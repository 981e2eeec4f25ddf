package model

import "time"

// BackupState sums up a BackupStatus.
type BackupState string

// The states.
const (
	BackupOff BackupState = "off"
	// BackupPending means that the target has no archive of this cluster yet.
	BackupPending   BackupState = "pending"
	BackupOK        BackupState = "ok"
	BackupFailing   BackupState = "failing"
	BackupClaimLost BackupState = "claim_lost"
)

// BackupStatus is what a server knows of the scheduled backups.
type BackupStatus struct {
	Enabled          bool
	Target           string
	State            BackupState
	IntervalSeconds  float64
	Retain           int
	Encrypted        bool
	RestoreWhenEmpty bool
	// AgeSeconds counts from when the target was last known to hold the cluster's state or, before that, from the server's start.
	AgeSeconds int64
	Last       *BackupArchive
	Failure    *Problem
	Restored   *BackupRestore
}

// BackupArchive is an archive that has been saved and verified.
type BackupArchive struct {
	Name    string
	Index   uint64
	Size    int64
	SavedAt time.Time
}

// BackupRestore says which archive a cluster was founded from.
type BackupRestore struct {
	Archive string
	Index   uint64
	At      time.Time
	// Skipped names the newer archives that could not be used, each with the cause.
	Skipped []string
}
