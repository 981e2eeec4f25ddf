package retryjoin

// Reason is a stable code for why an agent has not joined, or for what is wrong although it has.
type Reason string

// Reasons that a source can give.
const (
	ReasonSourceFailed        Reason = "source_failed"
	ReasonMetadataUnreachable Reason = "metadata_unreachable"
	ReasonNoCredentials       Reason = "no_credentials"
	ReasonAccessDenied        Reason = "access_denied"
	ReasonThrottled           Reason = "throttled"
	ReasonNoAddresses         Reason = "no_addresses"
)

// Reasons found by dialling an address.
const (
	ReasonOnlySelf        Reason = "only_self"
	ReasonRefused         Reason = "refused"
	ReasonTimeout         Reason = "timeout"
	ReasonWrongPort       Reason = "wrong_port"
	ReasonKeyMismatch     Reason = "key_mismatch"
	ReasonWrongDatacenter Reason = "wrong_datacenter"
	ReasonOtherCluster    Reason = "other_cluster"
	ReasonIDConflict      Reason = "id_conflict"
	ReasonNameConflict    Reason = "name_conflict"

	ReasonAddressNotAllowed Reason = "address_not_allowed"
)

// Reasons that a client with auto_config is not admitted.
const (
	ReasonServerUntrusted  Reason = "server_untrusted"
	ReasonProofUnavailable Reason = "proof_unavailable"
	ReasonAttestRefused    Reason = "attest_refused"
)

// Reasons found by watching the members.
const (
	ReasonNoServers            Reason = "no_servers"
	ReasonUDPBlocked           Reason = "udp_blocked"
	ReasonAdvertiseUnreachable Reason = "advertise_unreachable"
	ReasonRPCUnreachable       Reason = "rpc_unreachable"
	ReasonTLSFailed            Reason = "tls_failed"
	ReasonExpectMismatch       Reason = "expect_mismatch"
	ReasonQuorumShort          Reason = "quorum_short"
	ReasonQuorumLost           Reason = "quorum_lost"
)

// Reasons that fresh servers with a backup target start no cluster.
const (
	ReasonBackupUnreadable Reason = "backup_unreadable"
	ReasonBackupClaimed    Reason = "backup_claimed"
	ReasonRestoreFailed    Reason = "restore_failed"
)

// Reasons that the servers of a cluster report about their disks, their data and their load.
const (
	ReasonDiskFull        Reason = "disk_full"
	ReasonDiskNearlyFull  Reason = "disk_nearly_full"
	ReasonDiskStalled     Reason = "disk_stalled"
	ReasonDiskFailing     Reason = "disk_failing"
	ReasonDataDamaged     Reason = "data_damaged"
	ReasonDataUnconfirmed Reason = "data_unconfirmed"
	ReasonReplicasDiffer  Reason = "replicas_differ"
	ReasonWritesStalled   Reason = "writes_stalled"
	ReasonOverloaded      Reason = "overloaded"
	ReasonReleaseTooOld   Reason = "release_too_old"
)
