package retryjoin

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/muster/internal/fault"
)

func TestDiagnose(t *testing.T) {
	finding := func(r Reason) *Finding { return &Finding{Reason: r, Detail: "facts"} }
	// dialled makes a source whose addresses gave these reasons; only_self stands for this agent.
	dialled := func(reasons ...Reason) (s SourceStatus) {
		for _, r := range reasons {
			a := AddressStatus{Tried: true, Self: r == ReasonOnlySelf}
			if r != "" && !a.Self {
				a.Failure = finding(r)
			}
			s.Addresses = append(s.Addresses, a)
		}
		return s
	}
	failing := func(r Reason) SourceStatus { return SourceStatus{Failure: finding(r)} }
	client := Status{State: StateSearching}
	amongClients := Status{State: StateSearching, OtherMembers: 2}
	joined := Status{State: StateJoined, ServersAlive: 3, OtherMembers: 3}
	lone := Status{State: StateSearching, Server: true, ServersAlive: 1}
	waiting := Status{State: StateAwaitingQuorum, Server: true, ServersAlive: 2, OtherMembers: 1}
	type sources = []SourceStatus

	for _, tc := range []struct {
		name    string
		status  Status
		sources sources
		watched []Reason
		want    Reason
	}{
		{"nothing tried yet", client, sources{{}}, nil, ""},
		{"a firewall says more than a closed port", client, sources{dialled(ReasonRefused, ReasonTimeout)}, nil, ReasonTimeout},
		{"an answer says more than silence", client, sources{dialled(ReasonTimeout, ReasonWrongPort)}, nil, ReasonWrongPort},
		{"the only source fails", client, sources{failing(ReasonAccessDenied)}, nil, ReasonAccessDenied},
		{"a spare source fails", client, sources{failing(ReasonAccessDenied), dialled(ReasonRefused)}, nil, ReasonRefused},
		{"a source fails, and the other finds only this agent", lone, sources{failing(ReasonThrottled), dialled(ReasonOnlySelf)}, nil, ReasonThrottled},
		{"a provider's own reason", client, sources{failing("sunspots"), failing(ReasonNoAddresses)}, nil, "sunspots"},
		{"only itself", lone, sources{dialled(ReasonOnlySelf)}, []Reason{ReasonQuorumShort}, ReasonOnlySelf},
		{"a deliberate single server, starting", Status{State: StateSearching, Server: true, ServersAlive: 1, ServersExpected: 1, OtherMembers: 1}, sources{dialled(ReasonOnlySelf)}, nil, ""},
		{"itself and an absent server", lone, sources{dialled(ReasonOnlySelf, ReasonRefused)}, []Reason{ReasonQuorumShort}, ReasonRefused},
		{"clients but no server", amongClients, sources{dialled("", ReasonTimeout)}, nil, ReasonNoServers},
		{"clients, and a server with another key", amongClients, sources{dialled("", ReasonKeyMismatch)}, nil, ReasonKeyMismatch},
		{"two of three", waiting, sources{dialled("", ReasonRefused)}, []Reason{ReasonQuorumShort}, ReasonQuorumShort},
		{"the third is elsewhere", waiting, sources{dialled("", ReasonWrongDatacenter)}, []Reason{ReasonQuorumShort}, ReasonWrongDatacenter},
		{"TLS costs the quorum", lone, sources{dialled("")}, []Reason{ReasonQuorumLost, ReasonTLSFailed}, ReasonTLSFailed},
		{"voters are down", lone, sources{dialled(ReasonRefused)}, []Reason{ReasonQuorumLost}, ReasonQuorumLost},
		{"joined past stale entries", joined, sources{dialled("", ReasonRefused, ReasonWrongPort), failing(ReasonSourceFailed)}, nil, ""},
		{"joined beside another cluster", joined, sources{dialled("", ReasonOtherCluster)}, nil, ReasonOtherCluster},
		{"joined with no UDP", joined, nil, []Reason{ReasonUDPBlocked}, ReasonUDPBlocked},
	} {
		tc.status.Sources = tc.sources
		for _, r := range tc.watched {
			tc.status.Findings = append(tc.status.Findings, *finding(r))
		}
		if got := Diagnose(tc.status); got.Reason != tc.want || (got.Reason == "") != (got.Detail == "") {
			t.Errorf("%s: got %+v, want %q", tc.name, got, tc.want)
		}
	}
}

func TestDiagnoseSuggestsRetryJoinOnlyWhenThatIsTheCure(t *testing.T) {
	for reason, suggests := range map[Reason]bool{ReasonQuorumShort: true, ReasonQuorumLost: false, ReasonAdvertiseUnreachable: false} {
		d := Diagnose(Status{State: StateDisabled, Setting: "retry_join", Findings: []Finding{{reason, "facts", "its own hint"}}})
		if strings.Contains(d.Hint, "retry_join") != suggests {
			t.Errorf("%s: the hint is %q", reason, d.Hint)
		}
	}
}

func TestTroubleshootingCoversEveryReasonKeyAndState(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	matches := func(pattern, text string) (found []Reason) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, Reason(m[1]))
		}
		slices.Sort(found)
		return found
	}
	page, reasons := read("../../docs/troubleshooting.md"), slices.Sorted(maps.Keys(catalog))
	if entries := matches("(?m)^### `(\\w+)`", page); !slices.Equal(entries, reasons) {
		t.Errorf("the page has entries for\n%v\nand the reasons are\n%v", entries, reasons)
	}
	declared := slices.DeleteFunc(matches(`(?:Reason|Code) += "(\w+)"`, read("reason.go")+read("../../internal/fault/fault.go")), func(r Reason) bool {
		return fault.Code(r).IsWarning() && strings.Contains(page, "| `"+string(r)+"` |")
	})
	if !slices.Equal(slices.Compact(declared), reasons) {
		t.Errorf("the declared codes are\n%v\nand those with a weight are\n%v", declared, reasons)
	}
	words := StatOrder()
	for _, state := range matches(`State += "(\w+)"`, read("status.go")) {
		words = append(words, string(state))
	}
	for _, word := range words {
		if !regexp.MustCompile("(?m)^\\| [^|]*`" + word + "`").MatchString(page) {
			t.Errorf("the page has no row for %s", word)
		}
	}
}
