//go:build outside

package ui

import (
	"os/exec"
	"path/filepath"
	"testing"

	"example.com/muster/integration/harness"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "alerts_test.yml"}} {
		cmd := exec.Command("promtool", args...)
		cmd.Dir = filepath.Join(harness.Root(t), "deploy", "prometheus")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s (Debian has it in the package prometheus): %v\n%s", args, err, out)
		}
	}
}
