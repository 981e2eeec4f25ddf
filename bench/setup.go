package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"example.com/muster/bench/internal/cluster"
)

// consulHCL lifts the limit of 200 connections, and spares an agent that starts before its peers a wait of 30 s.
const consulHCL = "limits { http_max_conns_per_client = 10000 }\nretry_interval = \"100ms\"\n"

// tunedHCL adds what a careful operator would: fast failover, the agent's cache for DNS, and less logging.
const tunedHCL = `performance { raft_multiplier = 1 }
dns_config {
  use_cache = true
  allow_stale = true
}
log_level = "warn"
`

// makeDir replaces b.dir with a fresh directory inside it.
func (b *bench) makeDir() (remove func(), err error) {
	parent, err := filepath.Abs(b.dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return nil, err
	}
	if b.dir, err = os.MkdirTemp(parent, "bench-"); err != nil {
		return nil, err
	}
	return func() { _ = os.RemoveAll(b.dir) }, nil
}

func (b *bench) product(ctx context.Context, name string) (p cluster.Product, err error) {
	switch name {
	case "muster":
		return b.muster(ctx)
	case "consul":
		p = cluster.Product{Program: "consul", HCL: consulHCL}
	case "tuned":
		p = cluster.Product{Program: "consul", HCL: consulHCL + tunedHCL}
	case "etcd":
		p = cluster.Product{Program: "etcd", Etcd: true}
	case "bare":
		p = cluster.Product{Name: name, Bare: true}
		p.Program, err = os.Executable()
		return p, err
	}
	p.Name = name
	if p.Program, err = exec.LookPath(p.Program); err != nil {
		return p, fmt.Errorf("%w; install it, or leave %s out of -products", err, name)
	}
	return p, nil
}

func (b *bench) muster(ctx context.Context) (p cluster.Product, err error) {
	p.Name = "muster"
	if b.profile != "" {
		p.HCL = "enable_debug = true\n"
	}
	if b.agent != "" {
		p.Program, err = filepath.Abs(b.agent)
		return p, err
	}
	b.progress("building the agent")
	p.Program = filepath.Join(b.dir, "agent")
	cmd := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", p.Program, "example.com/muster/cmd/agent")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return p, fmt.Errorf("building the agent: %w\n%s", err, out)
	}
	return p, nil
}

// version is the first line that the program prints about itself.
func version(ctx context.Context, p cluster.Product) string {
	if p.Bare {
		return "bare: net/http, a UDP echo and raft"
	}
	arg := "version"
	if p.Etcd {
		arg = "--version"
	}
	cmd := exec.CommandContext(ctx, p.Program, arg)
	cmd.Env = []string{"CHECKPOINT_DISABLE=1"}
	out, err := cmd.Output()
	if err != nil {
		return p.Name + " of unknown version"
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}

// machine describes where the figures were taken.
func (b *bench) machine() string {
	find := func(file, pattern string) string {
		text, _ := os.ReadFile(file)
		if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
			return string(m[1])
		}
		return "unknown"
	}
	var kilobytes float64
	_, _ = fmt.Sscan(find("/proc/meminfo", `MemTotal:\s*(\d+)`), &kilobytes)
	disk := fileSystem(b.dir)
	if disk == "tmpfs" {
		disk += " (**not a disk: fsync costs nothing**; use -dir)"
	}
	return fmt.Sprintf("Machine: %d cores (%s), %.0f GiB, Linux %s, data on %s, %s. Load average at the start: %s.",
		runtime.NumCPU(), find("/proc/cpuinfo", `model name\s*: (.*)`), kilobytes/(1<<20), find("/proc/sys/kernel/osrelease", `([\d.]+)`),
		disk, runtime.Version(), find("/proc/loadavg", `(\S+)`))
}

func fileSystem(dir string) string {
	dir, _ = filepath.EvalSymlinks(dir)
	mounts, _ := os.ReadFile("/proc/self/mounts")
	kind, longest := "an unknown file system", 0
	for line := range strings.Lines(string(mounts)) {
		if f := strings.Fields(line); len(f) > 2 && len(f[1]) >= longest && strings.HasPrefix(dir+"/", strings.TrimSuffix(f[1], "/")+"/") {
			kind, longest = f[2], len(f[1])
		}
	}
	return kind
}

// rest lets time pass as part of a measurement.
func rest(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
