package checks

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	// aliasPatience is how long the last state stands while the catalog cannot
	// be read, so that an election does not fail every alias check.
	aliasPatience = 15 * time.Second
	aliasMinPause = 100 * time.Millisecond
	aliasMaxPause = 10 * time.Second
)

// Catalog is what an alias of another node reads.
type Catalog interface {
	// NodeChecks returns a node's checks once their index is above minIndex, or
	// after a while in any case.
	NodeChecks(ctx context.Context, token, node string, minIndex uint64) ([]*model.HealthCheck, uint64, error)
	// NodeServices returns nil for an unknown node.
	NodeServices(ctx context.Context, token, node string) (*model.NodeServices, error)
}

// Mirror returns the state of an alias of the given checks: the worst of them.
func Mirror(targets []*model.HealthCheck) Result {
	if len(targets) == 0 {
		return passing("No checks found.")
	}
	var worst *model.HealthCheck
	for _, c := range targets {
		if c.Status == model.HealthPassing {
			continue
		}
		// Ties go by ID so that the output does not depend on the order.
		if worst == nil || c.Status == worst.Status && c.CheckID < worst.CheckID ||
			c.Status != worst.Status && c.Status == model.HealthCritical {
			worst = c
		}
	}
	if worst == nil {
		return passing("All checks passing.")
	}
	output := fmt.Sprintf("Aliased check %q failing", worst.Name)
	// Aliases of each other would otherwise quote each other for ever.
	if worst.Type != model.CheckAlias {
		output += ": " + worst.Output
	}
	return Result{worst.Status, output}
}

// Missing returns the state of an alias whose service is not registered.
func Missing(serviceID, node string) Result {
	return critical("Service %s could not be found on node %s", serviceID, node)
}

// RunAlias mirrors a node in the catalog, or one of its services, until ctx
// ends. It asks token for each read.
func RunAlias(ctx context.Context, def *model.CheckDefinition, catalog Catalog, token func() string, report func(Result)) {
	var index uint64
	var failingSince time.Time
	pause := aliasMinPause
	for {
		result, next, err := readAlias(ctx, def, catalog, token(), index)
		if ctx.Err() != nil {
			return
		}
		index = next
		if err == nil {
			failingSince, pause = time.Time{}, aliasMinPause
			report(result)
		} else {
			if failingSince.IsZero() {
				failingSince = time.Now()
			}
			if time.Since(failingSince) >= aliasPatience {
				report(critical("Failure checking aliased node or service: %v", err))
			}
			pause = min(2*pause, aliasMaxPause)
		}
		if !notify.Sleep(ctx, pause/2+rand.N(pause/2), nil) {
			return
		}
	}
}

func readAlias(ctx context.Context, def *model.CheckDefinition, catalog Catalog, token string, minIndex uint64) (Result, uint64, error) {
	all, index, err := catalog.NodeChecks(ctx, token, def.AliasNode, minIndex)
	if err != nil {
		return Result{}, 0, err
	}
	var targets []*model.HealthCheck
	for _, c := range all {
		if c.ServiceID == "" || c.ServiceID == def.AliasService {
			targets = append(targets, c)
		}
	}
	// With no check of its own, only the catalog can say that the target exists.
	if !slices.ContainsFunc(targets, func(c *model.HealthCheck) bool { return c.ServiceID == def.AliasService }) {
		node, err := catalog.NodeServices(ctx, token, def.AliasNode)
		switch {
		case err != nil:
			return Result{}, 0, err
		case node == nil:
			return critical("Node %s could not be found", def.AliasNode), index, nil
		case def.AliasService != "" && node.Services[def.AliasService] == nil:
			return Missing(def.AliasService, def.AliasNode), index, nil
		}
	}
	return Mirror(targets), index, nil
}
