package retryjoin

import (
	"cmp"
	"fmt"
)

// reasonInfo declares how a reason weighs against the others.
type reasonInfo struct {
	// weight orders the reasons: the one nearest the root has the most.
	weight int
	// whileJoined marks a dial's result that still matters once the agent has joined elsewhere.
	whileJoined bool
	// hint stands in when whoever found the problem gave none.
	hint string
}

// sideIssue is the weight of a failed source while another one finds addresses.
const sideIssue = 15

var catalog = map[Reason]reasonInfo{
	ReasonIDConflict:           {weight: 100, whileJoined: true},
	ReasonNameConflict:         {weight: 95, whileJoined: true},
	ReasonAttestRefused:        {weight: 94},
	ReasonProofUnavailable:     {weight: 93},
	ReasonKeyMismatch:          {weight: 92, whileJoined: true},
	ReasonWrongDatacenter:      {weight: 90, whileJoined: true},
	ReasonOtherCluster:         {weight: 88, whileJoined: true},
	ReasonServerUntrusted:      {weight: 87},
	ReasonAddressNotAllowed:    {weight: 86},
	ReasonAdvertiseUnreachable: {weight: 84},
	ReasonTLSFailed:            {weight: 82},
	ReasonRPCUnreachable:       {weight: 80},
	ReasonExpectMismatch:       {weight: 75},
	ReasonDiskFailing:          {weight: 74},
	ReasonDiskStalled:          {weight: 73},
	ReasonDiskFull:             {weight: 72},
	ReasonDataDamaged:          {weight: 71},
	ReasonReplicasDiffer:       {weight: 70},
	ReasonMetadataUnreachable:  {weight: 68, hint: "make the metadata service reachable, or give region= and credentials"},
	ReasonNoCredentials:        {weight: 66, hint: "give the agent credentials for this provider"},
	ReasonAccessDenied:         {weight: 64, hint: "grant the permission that the error names"},
	ReasonThrottled:            {weight: 62, hint: "wait: look-ups have been slowed; a longer retry_interval makes fewer"},
	ReasonSourceFailed:         {weight: 60, hint: "run the source by itself with 'agent discover', and mend what it reports"},
	ReasonRestoreFailed:        {weight: 58},
	ReasonBackupUnreadable:     {weight: 57},
	ReasonBackupClaimed:        {weight: 56},
	ReasonWrongPort:            {weight: 55},
	ReasonDataUnconfirmed:      {weight: 52},
	ReasonQuorumLost:           {weight: 50},
	ReasonWritesStalled:        {weight: 48},
	ReasonOverloaded:           {weight: 47},
	ReasonUDPBlocked:           {weight: 45},
	ReasonReleaseTooOld:        {weight: 43},
	ReasonNoServers:            {weight: 40},
	ReasonQuorumShort:          {weight: 35},
	ReasonTimeout:              {weight: 25},
	ReasonRefused:              {weight: 20},
	ReasonDiskNearlyFull:       {weight: 14},
	ReasonNoAddresses:          {weight: 12, hint: "check the filter and the region, and that the servers are running and tagged"},
	ReasonOnlySelf:             {weight: 10},
}

// Diagnose picks the root cause out of a status. Its Reason is empty when all is well.
func Diagnose(s Status) Finding {
	var best Finding
	heaviest := 0
	consider := func(f Finding, weight int) {
		if weight > heaviest {
			best, heaviest = f, weight
		}
	}
	weigh := func(f Finding) { consider(f, catalog[f.Reason].weight) }
	joined := s.State == StateJoined
	// On the WAN, the servers of this datacenter are alive but are not other members.
	alone := s.ServersAlive == 0 || (s.Server && (s.ServersAlive == 1 || s.OtherMembers == 0))

	foundSelf, foundOthers := false, false
	for _, source := range s.Sources {
		for _, a := range source.Addresses {
			foundSelf, foundOthers = foundSelf || a.Self, foundOthers || (!a.Self && source.Failure == nil)
			switch f := a.Failure; {
			case f == nil:
			case f.Reason == ReasonRefused || f.Reason == ReasonTimeout:
				// Once servers have met, an address where nobody is yet explains nothing by itself.
				if !joined && alone {
					weigh(*f)
				}
			case !joined || catalog[f.Reason].whileJoined:
				weigh(*f)
			}
		}
	}
	for _, source := range s.Sources {
		if f := source.Failure; f != nil && !joined {
			// A provider of the user's own may give a reason that is not in the catalog.
			weight := cmp.Or(catalog[f.Reason].weight, catalog[ReasonSourceFailed].weight)
			if foundOthers {
				weight = min(weight, sideIssue)
			}
			consider(Finding{f.Reason, source.Source + ": " + f.Detail, f.Hint}, weight)
		}
	}
	founder := false
	for _, f := range s.Findings {
		founder = founder || (f.Reason == ReasonQuorumShort && s.Server && s.ServersExpected > 0)
		// For a server that has met nobody, why it has not is the news.
		if f.Reason != ReasonQuorumShort || joined || !alone || len(s.Sources) == 0 || s.OtherMembers > 0 {
			weigh(f)
		}
	}
	// A server that is founding a cluster by itself misses nobody, and one that has a cluster names the voters that it misses.
	seeking := !joined && s.State != StateBootstrapping && (!s.Server || (s.ServersExpected != 1 && s.ClusterID == ""))
	if seeking && alone && s.OtherMembers > 0 && !founder {
		weigh(Finding{ReasonNoServers, fmt.Sprintf("%s reached, and none is a live server", count(s.OtherMembers, "other member was", "other members were")),
			fmt.Sprintf("start the servers, or make %s find them and not only clients", s.Setting)})
	}
	if seeking && foundSelf && !foundOthers {
		weigh(Finding{ReasonOnlySelf, "the only address found is this agent's own",
			fmt.Sprintf("start the other servers, or make %s find them; a deliberate single server needs bootstrap_expect = 1", s.Setting)})
	}
	best.Hint = cmp.Or(best.Hint, catalog[best.Reason].hint)
	lonely := best.Reason == "" || best.Reason == ReasonQuorumShort || best.Reason == ReasonNoServers
	if s.State == StateDisabled && lonely && s.Setting == "retry_join" {
		best.Hint = "set retry_join, or run 'agent join ADDRESS'"
	}
	return best
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
