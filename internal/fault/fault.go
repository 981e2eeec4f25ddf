// Package fault names the things that keep a cluster from forming or working.
package fault

import (
	"fmt"
	"slices"
)

// Code is a stable name for a cause. Operators' scripts and alerts match on it.
type Code string

// The causes that are found below the join loop. The loop adds those of its sources.
const (
	Refused              Code = "refused"
	Timeout              Code = "timeout"
	WrongPort            Code = "wrong_port"
	KeyMismatch          Code = "key_mismatch"
	WrongDatacenter      Code = "wrong_datacenter"
	OtherCluster         Code = "other_cluster"
	IDConflict           Code = "id_conflict"
	NameConflict         Code = "name_conflict"
	UDPBlocked           Code = "udp_blocked"
	AdvertiseUnreachable Code = "advertise_unreachable"
	RPCUnreachable       Code = "rpc_unreachable"
	TLSFailed            Code = "tls_failed"
	ExpectMismatch       Code = "expect_mismatch"
	QuorumShort          Code = "quorum_short"
	QuorumLost           Code = "quorum_lost"
	AddressNotAllowed    Code = "address_not_allowed"
	NoServers            Code = "no_servers"
)

// What can keep a client from being admitted by its identity.
const (
	ServerUntrusted  Code = "server_untrusted"
	ProofUnavailable Code = "proof_unavailable"
	AttestRefused    Code = "attest_refused"
	Throttled        Code = "throttled"
)

// What can be wrong with the servers of a cluster that has formed.
const (
	DiskFull        Code = "disk_full"
	DiskNearlyFull  Code = "disk_nearly_full"
	DiskStalled     Code = "disk_stalled"
	DiskFailing     Code = "disk_failing"
	DataDamaged     Code = "data_damaged"
	DataUnconfirmed Code = "data_unconfirmed"
	ReplicasDiffer  Code = "replicas_differ"
	WritesStalled   Code = "writes_stalled"
	Overloaded      Code = "overloaded"
	ReleaseTooOld   Code = "release_too_old"
)

// The warnings: nothing is wrong yet, or any more.
const (
	NoFailureTolerance Code = "no_failure_tolerance"
	UpgradeUnfinished  Code = "upgrade_unfinished"
	Mended             Code = "mended"
)

// What keeps fresh servers with a backup target from starting a cluster, and the warnings of one that runs.
const (
	BackupUnreadable Code = "backup_unreadable"
	BackupClaimed    Code = "backup_claimed"
	RestoreFailed    Code = "restore_failed"
	BackupFailing    Code = "backup_failing"
	BackupClaimLost  Code = "backup_claim_lost"
	BackupSkipped    Code = "backup_skipped"
)

// Troubles lists the codes that the servers report, warnings included.
func Troubles() []Code {
	return []Code{
		DiskFull, DiskNearlyFull, DiskStalled, DiskFailing, DataDamaged, DataUnconfirmed, ReplicasDiffer, WritesStalled, Overloaded, ReleaseTooOld,
		NoFailureTolerance, UpgradeUnfinished, Mended,
		BackupUnreadable, BackupClaimed, RestoreFailed, BackupFailing, BackupClaimLost, BackupSkipped,
	}
}

// IsWarning reports whether the code is one of the warnings.
func (c Code) IsWarning() bool {
	return c == NoFailureTolerance || c == UpgradeUnfinished || c == Mended || c == CertificateExpiring || c == ReloadFailed ||
		c == BackupFailing || c == BackupClaimLost || c == BackupSkipped
}

// Fault is a cause with its facts and its remedy.
type Fault struct {
	Code Code
	// Detail says what was observed.
	Detail string
	// Hint is the next thing to do.
	Hint string
}

// New builds a Fault with formatted facts.
func New(code Code, format string, args ...any) *Fault {
	return &Fault{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// Fix sets the hint and returns f.
func (f *Fault) Fix(format string, args ...any) *Fault {
	f.Hint = fmt.Sprintf(format, args...)
	return f
}

func (f *Fault) Error() string {
	if f.Hint == "" {
		return f.Detail
	}
	return f.Detail + "; " + f.Hint
}

// Distinct joins what several servers say. Each says the same of an unfinished upgrade, in its own words.
func Distinct(lists ...[]Fault) (all []Fault) {
	for _, f := range slices.Concat(lists...) {
		if !slices.ContainsFunc(all, func(o Fault) bool { return o.Code == f.Code && (o.Detail == f.Detail || f.Code == UpgradeUnfinished) }) {
			all = append(all, f)
		}
	}
	return all
}
