package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
)

const maxSkips = 8

// lookUp asks every source once, and returns the distinct addresses in the order of the config.
func lookUp(ctx context.Context, pool Pool) (addrs []netip.AddrPort, checks []checklist.Check) {
	ctx, cancel := context.WithTimeout(ctx, sourceWait)
	defer cancel()
	found, errs := make([]retryjoin.Found, len(pool.Sources)), make([]error, len(pool.Sources))
	var wg sync.WaitGroup
	for i, source := range pool.Sources {
		wg.Go(func() {
			if found[i], errs[i] = source.Lookup(ctx, pool.Port); errs[i] != nil && ctx.Err() != nil {
				errs[i] = &retryjoin.Error{
					Reason: retryjoin.ReasonSourceFailed, Err: fmt.Errorf("no answer within %s", sourceWait),
					Hint: "check that it is reachable from this host; 'agent discover' waits for its whole timeout=",
				}
			}
		})
	}
	wg.Wait()
	anyFound := slices.ContainsFunc(found, func(f retryjoin.Found) bool { return len(f.Addrs) > 0 })
	for i, source := range pool.Sources {
		addrs = append(addrs, found[i].Addrs...)
		check := ok("source", "%s: %d found", source, len(found[i].Addrs))
		if e, isErr := errors.AsType[*retryjoin.Error](errs[i]); isErr {
			check = failed("source", fault.New(fault.Code(e.Reason), "%s: %v", source, e).Fix("%s", e.Hint))
			switch {
			case e.Reason == retryjoin.ReasonAccessDenied:
				check.Examples = iamStatement(e.Hint)
			case e.Reason == retryjoin.ReasonNoAddresses && anyFound:
				// A spare source, such as one for a second zone, may rightly be empty.
				check.Status = checklist.Warning
			}
		}
		checks = append(checks, check)
		for n, skip := range found[i].Skipped {
			if n == maxSkips {
				checks = append(checks, warning("skipped", fmt.Sprintf("%d more", len(found[i].Skipped)-n), "'agent discover' lists them all"))
				break
			}
			checks = append(checks, warning("skipped", skip.Name+": "+skip.Why, "if it is meant to be joined, mend that; otherwise narrow the source"))
		}
	}
	if len(pool.Sources) == 0 {
		checks = append(checks, skipped("source", pool.Setting+" is empty"))
	}
	return addrs, about(pool.Setting, checks...)
}
