//go:build outside && linux

package upgrade

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"example.com/muster/integration/harness"
)

const (
	oldCommit  = "3991b98"
	oldRelease = "0.1.0"
)

// oldBuild is made by the first test that needs it.
var oldBuild struct {
	once sync.Once
	dir  string
	err  error
}

func TestMain(m *testing.M) {
	m.Run()
	_ = os.RemoveAll(oldBuild.dir)
}

func oldBinary(t testing.TB) string {
	t.Helper()
	root := harness.Root(t)
	oldBuild.once.Do(func() {
		if oldBuild.dir, oldBuild.err = os.MkdirTemp("", "muster-"+oldRelease+"-"); oldBuild.err == nil {
			oldBuild.err = buildCommit(root, oldCommit, oldBuild.dir)
		}
	})
	if oldBuild.err != nil {
		t.Fatalf("building release %s: %v", oldRelease, oldBuild.err)
	}
	return filepath.Join(oldBuild.dir, "agent-"+oldRelease)
}

// buildCommit inherits GOFLAGS: with -trimpath, the build cache serves the packages that have not changed.
func buildCommit(repository, commit, dir string) error {
	var complaint bytes.Buffer
	git := exec.Command("git", "-C", repository, "archive", "--format=zip", "-0", commit)
	git.Stderr = &complaint
	packed, err := git.Output()
	if err != nil {
		return fmt.Errorf("git archive %s, which a shallow clone lacks: %w\n%s", commit, err, &complaint)
	}
	source, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err == nil {
		err = os.CopyFS(dir, source)
	}
	if err != nil {
		return err
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "agent-"+oldRelease, "./cmd/agent")
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}
