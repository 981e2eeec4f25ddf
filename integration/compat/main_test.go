//go:build outside && linux

package compat

import (
	"flag"
	"os/exec"
	"testing"

	"example.com/muster/integration/harness"
)

// TestMain keeps the outside programs from reaching anything.
func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are cores. The command line still wins.
	_ = flag.Set("test.parallel", "8")
	harness.IsolatedMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program finds an outside program, whose conda-forge package has the same name.
func program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; conda-forge has it in the package %s", err, name)
	}
	return path
}
