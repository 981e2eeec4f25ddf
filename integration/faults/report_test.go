//go:build outside && linux

package faults

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"example.com/muster/integration/harness"
)

// wantReason waits until each agent gives the reason in info, doctor and the metrics, naming the server and its path.
func wantReason(agents []*member, reason string, affected *member) {
	t := affected.T
	t.Helper()
	for _, m := range agents {
		harness.Eventually(t, m.Name+" to report "+reason, func() error {
			info, err := m.TryInfo()
			if err != nil {
				return err
			}
			join := info["retry_join_lan"]
			if join["reason"] != reason || join["hint"] == "" || info["health"].Finding(reason, affected.Name, affected.DataDir) == "" {
				return fmt.Errorf("it has the reason %q (%s), and the health %q", join["reason"], join["detail"], info["health"])
			}
			metrics, err := m.TryHTTP(http.MethodGet, "/v1/agent/metrics?format=prometheus", "")
			if err == nil && !strings.Contains(metrics.Body, fmt.Sprintf(`retry_join_reason{pool="lan",reason=%q} 1`, reason)) {
				return fmt.Errorf("the metrics lack it")
			}
			return err
		})
	}
	// Doctor dials every peer, so one agent stands for all: the last, which is a client if there is one.
	harness.Contains(t, agents[len(agents)-1].TryCLI("doctor").Stdout, reason, affected.Name, affected.DataDir)
}

func wantUnhealthy(via *member) {
	via.T.Helper()
	harness.Eventually(via.T, "autopilot's health to fail", func() error {
		reply, err := via.TryHTTP(http.MethodGet, "/v1/operator/autopilot/health", "")
		if err == nil && reply.Status == http.StatusOK {
			return fmt.Errorf("it is 200: %s", reply.Body)
		}
		return err
	})
}

func (m *member) raftID() string {
	m.T.Helper()
	return m.Info()["raft"]["id"]
}

// wantMended waits until the server has put its raft folder aside, become a new one, and said so.
func (m *member) wantMended(oldID string) {
	m.T.Helper()
	harness.Eventually(m.T, m.Name+" to take a new raft ID", func() error {
		if !m.Running() {
			m.T.Fatalf("%s has exited, and did not mend itself", m.Name)
		}
		info, err := m.TryInfo()
		if id := info["raft"]["id"]; err == nil && (id == oldID || id == "") {
			return fmt.Errorf("it has %q, and the health %q", info["retry_join_lan"], info["health"])
		}
		return err
	})
	m.WaitFinding("mended")
	kept := m.setAside()
	if len(kept) == 0 {
		m.T.Fatalf("%s kept no raft folder", m.Name)
	}
	identity, _ := os.ReadFile(filepath.Join(kept[len(kept)-1], "server.json"))
	harness.Contains(m.T, string(identity), oldID)
}

func wantUnmended(members ...*member) {
	for _, m := range members {
		m.T.Helper()
		if kept := m.setAside(); len(kept) > 0 {
			m.T.Errorf("%s gave up its data: %s", m.Name, kept)
		}
	}
}
