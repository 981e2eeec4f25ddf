//go:build outside

package deploy

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// run runs a program in dir, with this process's environment plus env, and with no deadline: some compile.
func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", argv, err, out, &stderr)
	}
	return string(out)
}

func TestShellScriptsPassShellcheck(t *testing.T) {
	t.Parallel()
	s, dir := parseStack(t, repoFile(t, ecsStack)), t.TempDir()
	for _, s := range []stack{s, parseStack(t, repoFile(t, ec2Stack))} {
		for name, template := range s.all("EC2::LaunchTemplate") {
			if script := s.userData(template); strings.HasPrefix(script, "#!") {
				harness.WriteFile(t, dir+"/"+name+".sh", script)
			}
		}
	}
	run(t, harness.Root(t), nil, "sh", "-c", `shellcheck deploy/*/*.sh "$0"/*.sh`, dir)
}

func powershell(t *testing.T, dir, script string) string {
	t.Helper()
	return run(t, dir, append(powershellEnv(), "HOME="+t.TempDir()), "pwsh", "-NoProfile", "-NonInteractive", "-Command", "$ErrorActionPreference = 'Stop'; "+script)
}

func powershellEnv() []string {
	return []string{"POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1"}
}
