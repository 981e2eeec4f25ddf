package harness

import (
	"fmt"
	"strings"
)

// Finding returns the first entry of a health section that has the code and holds every part, or "".
func (s Section) Finding(code string, parts ...string) string {
entries:
	for _, entry := range s {
		for _, part := range parts {
			if !strings.Contains(entry, part) {
				continue entries
			}
		}
		if strings.HasPrefix(entry, code+":") {
			return entry
		}
	}
	return ""
}

// WaitFinding waits until the node's health section lists a problem or a warning, and returns it.
func (n *Node) WaitFinding(code string, parts ...string) (entry string) {
	n.T.Helper()
	n.eventually(fmt.Sprint(code, " with ", parts), func() error {
		info, err := n.TryInfo()
		if entry = info["health"].Finding(code, parts...); err == nil && entry == "" {
			return fmt.Errorf("its health is %q", info["health"])
		}
		return err
	})
	return entry
}

// WaitHealthy waits until autopilot, asked through this node, finds every server healthy.
func (n *Node) WaitHealthy() {
	n.T.Helper()
	n.eventually("autopilot's health", func() error {
		_, err := Get[struct{}](n, "/v1/operator/autopilot/health")
		return err
	})
}
