package leader

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

const (
	// coordinatePeriod is the least time between two writes of coordinates.
	coordinatePeriod = 2 * time.Second
	// coordinatesPerEntry keeps a raft entry near 64 KiB.
	coordinatesPerEntry = 512
)

// Coordinates gathers the agents' coordinates, so that all of them cost one raft entry now and then.
type Coordinates struct {
	log    state.Log
	logger hclog.Logger
	queued notify.Bell

	mu      sync.Mutex
	pending map[string]*model.NodeCoordinate
}

// NewCoordinates returns an empty queue.
func NewCoordinates(log state.Log, logger hclog.Logger) *Coordinates {
	return &Coordinates{log: log, logger: logger, queued: notify.NewBell(), pending: map[string]*model.NodeCoordinate{}}
}

// Queue keeps a node's coordinate for the next write, in place of any earlier one.
func (c *Coordinates) Queue(update *model.NodeCoordinate) {
	c.mu.Lock()
	c.pending[strings.ToLower(update.Node)] = update
	c.mu.Unlock()
	c.queued.Ring()
}

func (c *Coordinates) take() []*model.NodeCoordinate {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.Collect(maps.Values(c.pending))
	clear(c.pending)
	return all
}

// Run writes what is queued until ctx ends. A batch that fails is dropped, since agents send again.
func (c *Coordinates) Run(ctx context.Context) error {
	defer c.take()
	for {
		select {
		case <-c.queued:
		case <-ctx.Done():
			return nil
		}
		for batch := range slices.Chunk(c.take(), coordinatesPerEntry) {
			if _, err := state.CoordinatesSet.Run(ctx, c.log, batch); err != nil && ctx.Err() == nil {
				c.logger.Warn("could not store network coordinates", "error", err)
			}
		}
		if !notify.Sleep(ctx, coordinatePeriod, nil) {
			return nil
		}
	}
}
