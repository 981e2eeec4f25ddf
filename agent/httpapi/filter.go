package httpapi

import (
	"errors"
	"time"

	"example.com/muster/internal/fair"
	"example.com/muster/internal/filter"
	"example.com/muster/internal/rpc"
)

// turnSteps is about how much of a filter's work fits in one turn.
const turnSteps = 200_000

// halt is the panic with which a filter ends its request. Match has no other way to fail.
type halt struct{ err error }

func recoverHalt(err *error) {
	switch p := recover().(type) {
	case nil:
	case halt:
		*err = p.err
	default:
		panic(p)
	}
}

// Filter compiles ?filter= for a route that the agent answers itself. Long work takes turns with that of other
// requests, and ends the request if it is too costly or its client has gone, so hold no lock while matching.
func Filter[T any](c *Call) (*filter.Filter[T], error) {
	expr := c.Query.Get("filter")
	if expr == "" {
		return nil, nil
	}
	unpaid, spent, since := 0, 0, time.Now()
	spend := func(steps int) {
		if unpaid += steps; unpaid < turnSteps {
			return
		}
		// A blocking route matches again at each change, and should not run out in the end.
		if time.Since(since) > patience {
			spent = 0
		}
		if spent, unpaid = spent+unpaid, 0; spent > filter.MaxSteps {
			panic(halt{filter.ErrTooCostly})
		}
		if err := c.filterTurn(); err != nil {
			panic(halt{err})
		}
		since = time.Now()
	}
	spend(min(len(expr), filter.MaxLength) * filter.ParseSteps)
	f, err := filter.Compile[T](expr)
	return f.Metered(spend), err
}

// filterTurn waits for a turn, which ends by itself.
func (c *Call) filterTurn() error {
	g := c.handler.gates.filters
	switch err := g.Enter(c.Context(), c.flow(), 1); {
	case errors.Is(err, fair.ErrBusy):
		return rpc.Errorf(rpc.RateLimited, "this agent is overloaded with costly filters; try again later, or simplify the filter")
	case err != nil:
		return err
	}
	time.AfterFunc(turnLength, func() { g.Leave(1) })
	return c.Context().Err()
}
