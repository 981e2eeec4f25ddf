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

// formed starts the nodes, and checks that they are one cluster with encrypted gossip.
func formed(t *testing.T, servers []*harness.Node, clients ...*harness.Node) {
	t.Helper()
	all := append(servers[:len(servers):len(servers)], clients...)
	harness.StartReady(all...)
	last := all[len(all)-1]
	last.WaitVoters(servers...)
	last.Put("greeting", "hello")
	for _, n := range all {
		if info, err := n.TryInfo(); err != nil || info["serf_lan"]["encrypted"] != "true" || n.Value("greeting") != "hello" {
			t.Errorf("%s lacks the value or encryption: %v (%v)", n.Name, info["serf_lan"], err)
		}
	}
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

func TestPowerShellScriptsParse(t *testing.T) {
	t.Parallel()
	s, dir := parseStack(t, repoFile(t, ec2Stack)), t.TempDir()
	userData := s.userData(s.at("Resources/WindowsClientTemplate/Properties"))
	harness.WriteFile(t, dir+"/ec2.ps1", strings.NewReplacer("<powershell>", "", "</powershell>", "").Replace(userData))
	harness.WriteFile(t, dir+"/vagrant.ps1", repoFile(t, "deploy/vagrant/windows.ps1"))
	out := powershell(t, dir, `foreach ($f in Get-Item *.ps1) { $null = [scriptblock]::Create((Get-Content -Raw $f)); $f.Name }`)
	harness.Contains(t, out, "ec2.ps1", "vagrant.ps1")
}

func powershell(t *testing.T, dir, script string) string {
	t.Helper()
	env := []string{"HOME=" + t.TempDir(), "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1"}
	return run(t, dir, env, "pwsh", "-NoProfile", "-NonInteractive", "-Command", "$ErrorActionPreference = 'Stop'; "+script)
}

func TestVagrantfileIsValid(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.WriteFile(t, dir+"/Vagrantfile", repoFile(t, "Vagrantfile"))
	must(t, os.CopyFS(dir+"/deploy/vagrant", os.DirFS(harness.Root(t)+"/deploy/vagrant")))
	env := []string{"VAGRANT_CHECKPOINT_DISABLE=1", "VAGRANT_HOME=" + t.TempDir()}
	harness.Contains(t, run(t, dir, env, "vagrant", "validate", "--ignore-provider"), "validated successfully")
	if key, err := os.ReadFile(dir + "/.vagrant/gossip.key"); len(key) != 44 {
		t.Errorf("the gossip key is %d bytes long (%v)", len(key), err)
	}
}
