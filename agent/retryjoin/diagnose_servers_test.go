package retryjoin

import "testing"

func TestAServerAmongClientsSaysWhatItLacks(t *testing.T) {
	short := []Finding{{ReasonQuorumShort, "1 of 3 servers are alive", "start 2 more"}}
	self := []SourceStatus{{Addresses: []AddressStatus{{Tried: true, Self: true}}}}
	absent := []SourceStatus{{Addresses: []AddressStatus{{Tried: true, Failure: &Finding{Reason: ReasonRefused}}}}}
	for name, tc := range map[string]struct {
		status Status
		want   Reason
	}{
		"founding":                 {Status{ServersExpected: 3, Findings: short, Sources: absent}, ReasonQuorumShort},
		"founding, with no source": {Status{ServersExpected: 3, Findings: short}, ReasonQuorumShort},
		"not allowed to found":     {Status{Findings: short, Sources: absent}, ReasonNoServers},
		"pinned to a cluster":      {Status{ServersExpected: 3, Waiting: "a server of cluster c", Sources: absent}, ReasonNoServers},
		"starting its raft":        {Status{ServersExpected: 3, ClusterID: "c", Waiting: "raft data that it can use", Sources: self}, ""},
	} {
		s := tc.status
		s.State, s.Server, s.ServersAlive, s.OtherMembers = StateSearching, true, 1, 1
		if got := Diagnose(s); got.Reason != tc.want {
			t.Errorf("%s: got %+v, want %q", name, got, tc.want)
		}
	}
}

func TestADatacentersOwnServersDoNotHideAWANFailure(t *testing.T) {
	refused := SourceStatus{Addresses: []AddressStatus{{Tried: true, Failure: &Finding{Reason: ReasonRefused}}}}
	if got := Diagnose(Status{State: StateSearching, Server: true, ServersAlive: 3, Sources: []SourceStatus{refused}}); got.Reason != ReasonRefused {
		t.Errorf("got %+v", got)
	}
}
