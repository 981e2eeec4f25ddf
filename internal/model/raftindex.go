package model

// RaftIndex records the log entries that created and last changed a stored value.
type RaftIndex struct {
	CreateIndex uint64
	ModifyIndex uint64
}
