package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"example.com/muster/bench/internal/cluster"
)

// buildSimulation compiles the tests of a package under bench/internal, since testing/synctest works nowhere else.
func (b *bench) buildSimulation(ctx context.Context, name string) (program string, err error) {
	program = filepath.Join(b.dir, name+".test")
	if out, err := exec.CommandContext(ctx, "go", "test", "-c", "-o", program, "example.com/muster/bench/internal/"+name).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the simulation: %w\n%s", err, out)
	}
	return program, nil
}

func (b *bench) simulate(ctx context.Context, program string, env []string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = env, b.log, b.log, cluster.ChildAttributes()
	return cmd.Run()
}
