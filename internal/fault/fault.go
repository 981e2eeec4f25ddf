// Package fault names the things that keep a cluster from forming or working.
package fault

import "fmt"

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
)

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
