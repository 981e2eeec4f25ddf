package retryjoin

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"example.com/muster/internal/safetext"
)

// maxListed bounds the addresses and skips named on one source's line.
const maxListed = 12

// StatOrder is the order in which to print the keys of Stats. Numbered keys follow.
func StatOrder() []string {
	return []string{
		"state", "reason", "detail", "hint", "waiting_for", "proof", "servers_alive", "servers_expected", "leader",
		"attempts", "next_attempt_in", "last_error", "cluster_id",
	}
}

// Stats words the status as the section that `agent info` prints. Each value is one line.
func (s Status) Stats() map[string]string {
	d := Diagnose(s)
	stats := map[string]string{
		"state": string(s.State), "reason": string(d.Reason), "detail": d.Detail, "hint": d.Hint, "waiting_for": s.Waiting,
		"servers_alive": strconv.Itoa(s.ServersAlive), "servers_expected": strconv.Itoa(s.ServersExpected), "leader": s.Leader,
		"attempts": strconv.Itoa(s.Attempts), "next_attempt_in": "", "last_error": cmp.Or(s.LastError, d.Detail), "cluster_id": s.ClusterID,
	}
	if s.Proof != "" {
		stats["proof"] = s.Proof
	}
	if s.NextAttemptIn >= 0 {
		stats["next_attempt_in"] = s.NextAttemptIn.Round(100 * time.Millisecond).String()
	}
	for i, source := range s.Sources {
		stats[fmt.Sprintf("source_%d", i+1)] = source.Source + " → " + source.Summary()
	}
	for i, n := range s.Notices {
		stats[fmt.Sprintf("notice_%d", i+1)] = fmt.Sprintf("%s: %s; %s", n.Reason, n.Detail, n.Hint)
	}
	for key, value := range stats {
		stats[key] = safetext.OneLine(value)
	}
	return stats
}

// Summary words the source's last result, with its failed addresses first.
func (s SourceStatus) Summary() string {
	if s.Lookups == 0 {
		return "looking up"
	}
	var failed, fine []string
	reached := 0
	for _, a := range s.Addresses {
		switch {
		case a.Failure != nil:
			failed = append(failed, fmt.Sprintf("%s %s", a.Addr, a.Failure.Reason))
		case a.Self:
			reached, fine = reached+1, append(fine, a.Addr.String()+" self")
		case a.Tried:
			reached, fine = reached+1, append(fine, a.Addr.String()+" ok")
		}
	}
	parts := []string{fmt.Sprintf("%d found, %d reached", len(s.Addresses), reached)}
	if dialled := append(failed, fine...); len(dialled) > 0 {
		parts = append(parts, abridge(dialled))
	}
	if len(s.Skipped) > 0 {
		skips := make([]string, len(s.Skipped))
		for i, skip := range s.Skipped {
			skips[i] = fmt.Sprintf("%s (%s)", skip.Name, skip.Why)
		}
		parts = append(parts, fmt.Sprintf("%d skipped: %s", len(skips), abridge(skips)))
	}
	if s.Failure != nil {
		parts = append(parts, fmt.Sprintf("%s: %s", s.Failure.Reason, s.Failure.Detail))
	}
	return strings.Join(parts, "; ")
}

func abridge(items []string) string {
	if len(items) <= maxListed {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
}
