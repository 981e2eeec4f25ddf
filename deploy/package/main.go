// Command package builds a release: an archive for each target, a deb and an rpm for
// each Linux one, and their checksums. Run it from the repository's root:
//
//	go run ./deploy/package [-targets linux/amd64,windows/amd64] [-out dist]
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"example.com/muster/internal/version"
)

const (
	allTargets = "linux/amd64,linux/arm64,windows/amd64,windows/arm64,darwin/amd64,darwin/arm64"
	// nfpm is run by version unless it is on PATH, so that its many dependencies stay out of go.mod.
	nfpm       = "github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0"
	nfpmConfig = "deploy/linux/nfpm.yaml"
)

func main() {
	targets := flag.String("targets", allTargets, "what to build, as a `list` of OS/ARCH")
	out := flag.String("out", "dist", "the `directory` to build in")
	flag.Parse()
	err := errors.New("only options are taken; see -h")
	if flag.NArg() == 0 {
		err = release(strings.Split(*targets, ","), *out)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

type target struct{ os, arch string }

// stage is the directory that holds what the target's archive will.
func (t target) stage(out string) string { return filepath.Join(out, t.os+"_"+t.arch) }

func (t target) program(dir string) string {
	if t.os == "windows" {
		return filepath.Join(dir, "agent.exe")
	}
	return filepath.Join(dir, "agent")
}

func (t target) file(out, extension string) string {
	return filepath.Join(out, fmt.Sprintf("muster_%s_%s_%s.%s", version.Muster, t.os, t.arch, extension))
}

func release(names []string, out string) error {
	if _, err := os.Stat(nfpmConfig); err != nil {
		return fmt.Errorf("run this from the repository's root: %w", err)
	}
	var targets []target
	for _, name := range names {
		if !slices.Contains(strings.Split(allTargets, ","), name) {
			return fmt.Errorf("unknown target %q; choose from %s", name, allTargets)
		}
		goos, arch, _ := strings.Cut(name, "/")
		targets = append(targets, target{goos, arch})
	}
	scratch, err := os.MkdirTemp("", "muster-package-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	host := target{runtime.GOOS, runtime.GOARCH}
	if err := host.build(scratch); err != nil {
		return err
	}
	for _, t := range targets {
		if err := t.fill(t.stage(out), host.program(scratch)); err != nil {
			return err
		}
		if err := t.pack(out); err != nil {
			return err
		}
	}
	return writeChecksums(out)
}

func run(env []string, argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(append(os.Environ(), "CGO_ENABLED=0"), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, output)
	}
	return nil
}

func (t target) build(dir string) error {
	return run([]string{"GOOS=" + t.os, "GOARCH=" + t.arch}, "go", "build", "-trimpath", "-ldflags=-s -w", "-o", t.program(dir), "./cmd/agent")
}

// fill makes the stage afresh. hostProgram is an agent that runs here, to print the completions.
func (t target) fill(stage, hostProgram string) error {
	if err := os.RemoveAll(stage); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(stage, "completions"), 0o755); err != nil {
		return err
	}
	for shell, name := range map[string]string{"bash": "agent.bash", "zsh": "_agent", "fish": "agent.fish", "powershell": "agent.ps1"} {
		script, err := exec.Command(hostProgram, "completion", shell).Output()
		if err != nil {
			return fmt.Errorf("agent completion %s: %w", shell, err)
		}
		if err := os.WriteFile(filepath.Join(stage, "completions", name), script, 0o644); err != nil {
			return err
		}
	}
	if err := os.CopyFS(filepath.Join(stage, "docs"), os.DirFS("docs")); err != nil {
		return err
	}
	notices, err := t.notices("./cmd/agent")
	if err == nil {
		err = os.WriteFile(filepath.Join(stage, noticesFile), notices, 0o644)
	}
	if err != nil {
		return err
	}
	copies := map[string]string{}
	if t.os == "linux" {
		copies["deploy/linux/muster.service"], copies["deploy/linux/muster.hcl"] = "muster.service", "muster.hcl"
	}
	for _, pattern := range []string{"README*", "CHANGELOG*", "LICENSE*"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			copies[name] = name
		}
	}
	for from, to := range copies {
		if err := copyFile(from, filepath.Join(stage, to), 0o644); err != nil {
			return err
		}
	}
	if t == (target{runtime.GOOS, runtime.GOARCH}) {
		return copyFile(hostProgram, t.program(stage), 0o755)
	}
	return t.build(stage)
}

func copyFile(from, to string, mode os.FileMode) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, mode)
}

func (t target) pack(out string) error {
	stage := t.stage(out)
	if t.os == "windows" {
		return writeArchive(t.file(out, "zip"), stage, writeZip)
	}
	if t.os == "linux" {
		env := []string{"MUSTER_VERSION=" + version.Muster, "MUSTER_ARCH=" + t.arch, "MUSTER_STAGE=" + filepath.ToSlash(stage)}
		tool := []string{"go", "run", nfpm}
		if path, err := exec.LookPath("nfpm"); err == nil {
			tool = []string{path}
		}
		for _, format := range []string{"deb", "rpm"} {
			if err := run(env, append(tool, "package", "--config", nfpmConfig, "--packager", format, "--target", t.file(out, format))...); err != nil {
				return err
			}
		}
	}
	return writeArchive(t.file(out, "tar.gz"), stage, writeTarGz)
}

// writeChecksums covers all of this version's files in out, since targets may be built one at a time.
func writeChecksums(out string) error {
	entries, err := os.ReadDir(out)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "muster_"+version.Muster+"_") {
			continue
		}
		data, err := os.ReadFile(filepath.Join(out, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), entry.Name())
		fmt.Printf("%5.1f MB  %s\n", float64(len(data))/1e6, filepath.Join(out, entry.Name()))
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}
