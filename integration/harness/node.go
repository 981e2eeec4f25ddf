package harness

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Node is one agent. Its fields may be changed while it is stopped, or before WriteConfig and a reload.
type Node struct {
	T    testing.TB
	Name string
	IP   netip.Addr
	// Dir holds the config and the log.
	Dir     string
	DataDir string
	// HCL holds config files, each of which outranks those before it and the harness's own.
	HCL       []string
	RetryJoin []string
	Args      []string
	Env       []string
	// Program replaces the agent binary, for example with "ip netns exec NAME BINARY".
	Program []string
	// Token is sent with every request and command.
	Token string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Addr returns the node's address with a port.
func (n *Node) Addr(port uint16) string { return netip.AddrPortFrom(n.IP, port).String() }

// ConfigDir is what the agent gets as -config-dir.
func (n *Node) ConfigDir() string { return filepath.Join(n.Dir, "config") }

// WriteConfig writes the config files afresh.
func (n *Node) WriteConfig() {
	n.T.Helper()
	old, _ := filepath.Glob(filepath.Join(n.ConfigDir(), "*.hcl"))
	for _, file := range old {
		_ = os.Remove(file)
	}
	if err := os.MkdirAll(n.ConfigDir(), 0o700); err != nil {
		n.T.Fatal(err)
	}
	base := fmt.Sprintf("node_name = %q\ndata_dir = %q\nbind_addr = %q\nclient_addr = %[3]q\nretry_join = %s\n", n.Name, n.DataDir, n.IP, List(n.RetryJoin...))
	for i, text := range append([]string{base}, n.HCL...) {
		WriteFile(n.T, filepath.Join(n.ConfigDir(), fmt.Sprintf("%02d.hcl", i)), text+"\n")
	}
}

func (n *Node) program() []string {
	if n.Program != nil {
		return n.Program
	}
	return []string{Binary(n.T)}
}

// Launch starts the process and does not wait for it.
func (n *Node) Launch() {
	n.T.Helper()
	if n.Running() {
		n.T.Fatalf("%s is already running", n.Name)
	}
	n.WriteConfig()
	log, err := os.OpenFile(n.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		n.T.Fatal(err)
	}
	defer log.Close()
	argv := slices.Concat(n.program(), []string{"agent", "-config-dir=" + n.ConfigDir()}, n.Args)
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = n.Dir, Environ(n.Dir, n.Env...), log, log, DieWithParent()
	if err := cmd.Start(); err != nil {
		n.T.Fatal(err)
	}
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

// Start launches the node and waits until its API answers.
func (n *Node) Start() *Node {
	n.T.Helper()
	n.Launch()
	n.eventually("its API", func() error {
		_, err := n.TryHTTP("GET", "/v1/agent/ready", "")
		return err
	})
	return n
}

// Running reports whether the process has been started and has not exited.
func (n *Node) Running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.cmd != nil
	}
}

// PID returns the process ID.
func (n *Node) PID() int { return n.cmd.Process.Pid }

// Signal sends a signal and does not wait.
func (n *Node) Signal(sig os.Signal) {
	n.T.Helper()
	if err := n.cmd.Process.Signal(sig); err != nil {
		n.T.Fatalf("signalling %s: %v", n.Name, err)
	}
	if err := awaitEffect(n.cmd.Process, sig); err != nil {
		n.T.Fatalf("waiting for %s to be suspended: %v", n.Name, err)
	}
}

// Wait returns the exit code once the process has ended.
func (n *Node) Wait() int {
	n.T.Helper()
	select {
	case <-n.exited:
	case <-time.After(Patience):
		// SIGQUIT puts every goroutine's stack in the log.
		_ = n.cmd.Process.Signal(syscall.SIGQUIT)
		time.Sleep(time.Second)
		n.T.Fatalf("%s does not exit:\n%s", n.Name, n.Log())
	}
	return n.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and expects a clean exit.
func (n *Node) Stop() {
	n.T.Helper()
	if runtime.GOOS == "windows" {
		n.T.Skip("Windows cannot send SIGTERM")
	}
	n.Signal(syscall.SIGTERM)
	if code := n.Wait(); code != 0 {
		n.T.Fatalf("%s exited with %d", n.Name, code)
	}
}

// Kill ends the process with no warning.
func (n *Node) Kill() {
	if n.Running() {
		_ = n.cmd.Process.Kill()
		<-n.exited
	}
}

// Wipe deletes the data directory of a stopped node.
func (n *Node) Wipe() {
	n.T.Helper()
	if err := os.RemoveAll(n.DataDir); err != nil {
		n.T.Fatal(err)
	}
}

func (n *Node) logPath() string { return filepath.Join(n.Dir, "agent.log") }

// Log returns all that the node has printed, over all its runs.
func (n *Node) Log() string {
	data, _ := os.ReadFile(n.logPath())
	return string(data)
}

// TryCLI runs a subcommand against the node.
func (n *Node) TryCLI(args ...string) Result {
	n.T.Helper()
	env := Environ(n.Dir, append(slices.Clone(n.Env), "CONSUL_HTTP_ADDR="+n.Addr(8500), "CONSUL_HTTP_TOKEN="+n.Token)...)
	return Exec(n.T, env, slices.Concat(n.program(), args)...)
}

// CLI runs a subcommand that must succeed, and returns its standard output.
func (n *Node) CLI(args ...string) string {
	n.T.Helper()
	r := n.TryCLI(args...)
	if r.Code != 0 {
		n.T.Fatalf("agent %s, on %s, exited with %d:\n%s", strings.Join(args, " "), n.Name, r.Code, r.Output())
	}
	return r.Stdout
}

// eventually is Eventually, but gives up at once on a node that has exited.
func (n *Node) eventually(what string, check func() error) {
	n.T.Helper()
	Eventually(n.T, n.Name+": "+what, func() error {
		if !n.Running() {
			n.T.Fatalf("%s is not running, while waiting for %s", n.Name, what)
		}
		return check()
	})
}

func (n *Node) finish() {
	const tail = 60
	n.Kill()
	log := n.Log()
	for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", "a call panicked"} {
		if i := strings.Index(log, sign); i >= 0 {
			n.T.Errorf("%s crashed or raced:\n%.8000s", n.Name, log[i:])
		}
	}
	if lines := strings.Split(log, "\n"); n.T.Failed() && log != "" {
		n.T.Logf("the log of %s (%s) ends:\n%s", n.Name, n.IP, strings.Join(lines[max(0, len(lines)-tail):], "\n"))
	}
}
