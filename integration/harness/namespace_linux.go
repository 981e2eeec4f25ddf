package harness

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// isolatedVariable marks the run inside the namespaces.
const isolatedVariable = "MUSTER_TEST_ISOLATED"

// IsolatedMain is a TestMain that runs all of a package's tests in one set of namespaces, as Isolated does for one.
func IsolatedMain(m *testing.M) {
	var err error
	if os.Getenv(isolatedVariable) == "" {
		err = rerun(os.Args[1:], os.Stdout, os.Stderr)
	} else if err = raiseLoopback(); err == nil {
		os.Exit(m.Run())
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Isolated reports whether this process has network and mount namespaces of its own, with only loopback.
// If not, it runs the calling top-level test again in such a process. Nothing there can reach another
// host, and links, rules and mounts vanish however the test ends.
func Isolated(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		if err := raiseLoopback(); err != nil {
			t.Fatal(err)
		}
		return true
	}
	args := []string{"-test.run=^" + t.Name() + "$"}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") || f.Name == "test.v" || f.Name == "test.timeout" {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	if err := rerun(args, t.Output(), t.Output(), "MUSTER_BINARY="+Binary(t)); err != nil {
		t.Fatalf("in namespaces of its own: %v", err)
	}
	return false
}

// rerun runs this test program to its end in new namespaces.
func rerun(args []string, stdout, stderr io.Writer, env ...string) error {
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	attr := DieWithParent()
	// Unlike Cloneflags, these also keep mounts from propagating to the host.
	attr.Unshareflags = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS
	if os.Getuid() != 0 {
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(append(os.Environ(), env...), isolatedVariable+"=1")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, stderr, attr
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot make a network namespace, which needs root or user namespaces: %w", err)
	}
	return cmd.Wait()
}

// raiseLoopback refuses a namespace that is in use, in case the variable was set from outside.
func raiseLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			return fmt.Errorf("%s is already up, so this is no new namespace; unset %s", i.Name, isolatedVariable)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return os.NewSyscallError("raising lo", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req))
}
