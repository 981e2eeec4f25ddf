package proc

import (
	"os"
	"slices"
	"strings"
)

// withoutAgentSecrets is env, or else the agent's own, less what lets its holder into the cluster. A script's
// output may be shown to anyone who can read a check.
func withoutAgentSecrets(env []string) []string {
	if env == nil {
		env = os.Environ()
	}
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return name == "MUSTER_CLUSTER_SECRET" || name == "CONSUL_INTRO_TOKEN"
	})
}
