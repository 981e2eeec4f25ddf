package agent

import (
	"fmt"
	"slices"
	"strconv"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/safetext"
)

// healthSection lists every trouble of the servers and of this agent. The join section has room only for the weightiest.
func (a *Agent) healthSection() map[string]string {
	section, counts := map[string]string{}, map[string]int{}
	for _, f := range slices.Concat(a.node.Troubles(), a.ownTroubles()) {
		kind := "problem"
		if f.Code.IsWarning() {
			kind = "warning"
		}
		counts[kind]++
		section[fmt.Sprintf("%s_%d", kind, counts[kind])] = safetext.OneLine(fmt.Sprintf("%s: %s; %s", f.Code, f.Detail, f.Hint))
	}
	section["problems"], section["warnings"] = strconv.Itoa(counts["problem"]), strconv.Itoa(counts["warning"])
	return section
}

// serversSection gives each server's release.
func (a *Agent) serversSection() map[string]string {
	section := map[string]string{}
	for _, m := range a.node.LAN().Servers() {
		text := fmt.Sprintf("%s, capability %d", m.Build, m.Capability)
		if !m.Live() {
			text += ", not answering"
		}
		if m.Status != gossip.Left {
			section[safetext.OneLine(m.Name)] = safetext.OneLine(text)
		}
	}
	return section
}
