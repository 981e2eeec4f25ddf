//go:build outside

// Package tools starts outside programs for tests, on free loopback ports. It finds them on PATH,
// and stops them when the test ends.
package tools

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/proc"
)

const startTimeout = 3 * time.Minute

// find fails the test when a program is missing.
func find(t testing.TB, program, condaPackage string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("%v; conda-forge has it in the package %s", err, condaPackage)
	}
	return path
}

// freeAddrs returns n distinct loopback addresses that were free a moment ago.
func freeAddrs(t testing.TB, n int) []string {
	t.Helper()
	var addrs []string
	for len(addrs) < n {
		if addr := fmt.Sprint("127.0.0.1:", harness.FreePort(t)); !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// start runs a server until the test ends, and waits until ready returns nil.
func start(t testing.TB, argv []string, ready func() error) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	cmd := proc.Command(ctx, argv)
	cmd.Stdout, cmd.Stderr = log, log
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Run() // the log says more
	}()
	t.Cleanup(func() {
		stop()
		<-exited
		_ = log.Close()
	})

	deadline := time.After(startTimeout)
	for err = ready(); err != nil; err = ready() {
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		text, _ := os.ReadFile(log.Name())
		t.Fatalf("%s did not become ready: %v\n%s", argv[0], err, text[max(0, len(text)-4096):])
	}
}

func listening(addr string) func() error {
	return func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
