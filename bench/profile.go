package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
)

// startProfiles records Muster's client and leader for -duration, if -profile asks for it.
func (b *bench) startProfiles(ctx context.Context, c *cluster.Cluster, name string) (wait func()) {
	var wg sync.WaitGroup
	if b.profile == "" || c.Product.Name != "muster" {
		return wg.Wait
	}
	for role, n := range map[string]*cluster.Node{"client": c.Entry, "leader": c.Leader} {
		wg.Go(func() {
			if err := b.saveProfile(ctx, n, name+"-"+role+".prof"); err != nil {
				b.progress("no profile of the %s: %v", role, err)
			}
		})
	}
	return wg.Wait
}

func (b *bench) saveProfile(ctx context.Context, n *cluster.Node, file string) error {
	path := fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", math.Ceil(b.duration.Seconds()))
	data, err := n.HTTP().Once(ctx, load.HTTP("GET", path, "", load.Any), b.duration+load.Patience)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(b.profile, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.profile, file), data, 0o644)
}
