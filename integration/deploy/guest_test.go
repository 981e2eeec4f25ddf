//go:build outside

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// standIn is each program that would change the machine or call AWS. It notes its calls in $GUEST/calls.
const standIn = `#!/bin/bash
call="${0##*/} $*"
echo "$call" >>"$GUEST/calls"
case $call in
"agent.exe service start" | "systemctl restart muster" | "systemctl enable --now muster") touch "$GUEST/started" ;;
"agent.exe service "*) ;;
agent*" wait "*) exec "$AGENT" "$@" "-timeout=$PATIENCE" ;;
agent*) exec "$AGENT" "$@" ;;
"aws secretsmanager get-secret-value --secret-id "*) cat "$GUEST/secrets/$4" && echo ;;
"cloud-init query instance_id") echo "$INSTANCE" ;;
"dpkg --print-architecture") echo amd64 ;;
"install -m 0640 -g muster "*) exec /usr/bin/install -m 0640 "$5" "$6" ;;
rpm*) [ "$(grep -c ^rpm "$GUEST/calls")" -gt "$RPM_LOCKED" ] ;;
esac
`

// cmdlets are the same for PowerShell.
const cmdlets = `
function Get-EC2InstanceMetadata($Category) { $env:INSTANCE }
function Get-SECSecretValue($Region, $SecretId) { @{SecretString = Get-Content "$env:GUEST/secrets/$SecretId"} }
function Send-CFNResourceSignal { Add-Content "$env:GUEST/calls" "Send-CFNResourceSignal $args" }
function Read-S3Object {}
function Expand-Archive {}
function Get-Service {}
function New-NetFirewallRule {}
function Remove-NetFirewallRule {}
`

// guest is a machine that a real set-up script configures, with its files under root.
type guest struct {
	*harness.Node
	root string
	// env is for the script alone.
	env    []string
	exited chan struct{}
	err    error
}

func newGuest(t *testing.T, n *harness.Node) *guest {
	g := &guest{Node: n, root: filepath.Join(n.Dir, "guest")}
	for _, dir := range []string{"bin", "etc/muster.d", "Muster", "secrets", "home/vagrant"} {
		must(t, os.MkdirAll(filepath.Join(g.root, dir), 0o700))
	}
	program := harness.WriteFile(t, g.root+"/stand-in", standIn)
	for _, name := range []string{"agent", "aws", "cloud-init", "dpkg", "icacls", "install", "rpm", "sleep", "systemctl", "../Muster/agent.exe"} {
		must(t, os.Symlink(program, filepath.Join(g.root, "bin", name)))
	}
	g.env = append(powershellEnv(), "GUEST="+g.root, "AGENT="+harness.Binary(t), "CONSUL_HTTP_ADDR="+n.Addr(8500),
		"PATH="+g.root+"/bin:"+os.Getenv("PATH"), "PATIENCE="+harness.Patience.String(), "RPM_LOCKED=2")
	return g
}

func (g *guest) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(g.root, name))
	return string(data)
}

// begin starts a bash or PowerShell script, with its paths moved under root.
func (g *guest) begin(script string) {
	moves := []string{`C:\Program Files\Muster`, g.root + "/Muster", "C:/Program Files/Muster", g.root + "/Muster",
		"C:/ProgramData/Muster/data", g.DataDir, `C:\vagrant`, g.root + "/vagrant", "<powershell>", "", "</powershell>", ""}
	for _, dir := range []string{"/etc/muster.d", "/home/vagrant/", "/vagrant/", "/root/"} {
		moves = append(moves, dir, g.root+dir)
	}
	script = strings.NewReplacer(moves...).Replace(script)
	var cmd *exec.Cmd
	if strings.HasPrefix(script, "#!") {
		g.Args = []string{"-config-dir=" + g.root + "/etc/muster.d"}
		cmd = exec.CommandContext(g.T.Context(), "bash", harness.WriteFile(g.T, g.root+"/setup.sh", script))
	} else {
		g.Args = []string{"-config-dir=" + g.root + "/Muster/config"}
		cmd = exec.CommandContext(g.T.Context(), "pwsh", "-NoProfile", "-NonInteractive", "-File", harness.WriteFile(g.T, g.root+"/setup.ps1", cmdlets+script))
	}
	out, err := os.Create(g.root + "/output")
	if err != nil {
		g.T.Fatal(err)
	}
	defer out.Close()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = g.root, harness.Environ(g.root, g.env...), out, out
	if err := cmd.Start(); err != nil {
		g.T.Fatal(err)
	}
	g.exited = make(chan struct{})
	go func() {
		g.err = cmd.Wait()
		close(g.exited)
	}()
}

// end waits for the script.
func (g *guest) end() error {
	<-g.exited
	return g.err
}

// provision starts each agent when its script starts the service, and expects the scripts to succeed.
func provision(t *testing.T, guests ...*guest) (nodes []*harness.Node) {
	t.Helper()
	for _, g := range guests {
		harness.Eventually(t, g.Name+"'s script to start the service", func() error {
			select {
			case <-g.exited:
				return nil
			default:
				_, err := os.Stat(g.root + "/started")
				return err
			}
		})
		if _, err := os.Stat(g.root + "/started"); err != nil {
			t.Fatalf("%s's script started nothing:\n%s", g.Name, g.read("output"))
		}
		g.Launch()
		nodes = append(nodes, g.Node)
	}
	if i := slices.IndexFunc(guests, func(g *guest) bool { return g.end() != nil }); i >= 0 {
		t.Fatalf("%s's script failed: %v\n%s", guests[i].Name, guests[i].err, guests[i].read("output"))
	}
	return nodes
}
