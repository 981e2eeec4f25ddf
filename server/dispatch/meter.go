package dispatch

import (
	"context"
	"reflect"
	"runtime"

	"example.com/muster/internal/filter"
	"example.com/muster/internal/rpc"
)

// Work is counted in steps of roughly 10 ns, so that what is admitted does not depend on the machine or its load.
const (
	// smallSteps is the most that a small read takes, and largeSteps the most that any does.
	smallSteps = 200_000
	largeSteps = 2_000_000_000
	// pauseSteps is how often a read looks whether its caller has gone, and lets other goroutines run.
	pauseSteps = 50_000

	rowSteps     = 100
	bytesPerStep = 2
)

var errOverLimit = rpc.Errorf(rpc.TooLarge, "the read is too costly: the limit is %d steps, or %d rows; ask for less", largeSteps, largeSteps/rowSteps)

// meter counts the work of one computation, and ends it from within. A nil meter counts nothing.
type meter struct {
	ctx                 context.Context
	limit, spent, pause int
}

// stop is the panic with which a meter unwinds a handler. That is safe, since a Read handler changes nothing,
// and spares every loop over rows an error path.
type stop struct{ err error }

func (m *meter) run(compute func(*meter) error) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case stop:
			err = p.err
		default:
			panic(p)
		}
	}()
	return compute(m)
}

func (m *meter) spend(steps int) {
	if m == nil {
		return
	}
	if m.spent += steps; m.spent > m.limit {
		panic(stop{errOverLimit})
	}
	if m.pause += steps; m.pause < pauseSteps {
		return
	}
	if m.pause = 0; m.ctx.Err() != nil {
		panic(stop{context.Cause(m.ctx)})
	}
	runtime.Gosched()
}

// Visit counts rows that a Read handler is about to go through. Like Sees, which counts one, it does not
// return if the read has to wait as a large one, or its caller has gone.
func (c *Context) Visit(rows int) { c.meter.spend(rows * rowSteps) }

// Compiled filters are kept, so that a long one that is used again does not make each of its reads a large one.
const (
	keptFilters     = 256
	keptPatternSize = 1000
)

type filterKey struct {
	row  reflect.Type
	expr string
}

// compiled is a *filter.Filter of the key's row type.
type compiled interface{ PatternSize() int }

// Filter is filter.Compile for a Read handler. The result's work counts toward the read's.
func Filter[T any](c *Context, expr string) (*filter.Filter[T], error) {
	if expr == "" {
		return nil, nil
	}
	key := filterKey{reflect.TypeFor[T](), expr}
	kept, _ := c.filters.Get(key)
	f, ok := kept.(*filter.Filter[T])
	if !ok {
		c.meter.spend(min(len(expr), filter.MaxLength) * filter.ParseSteps)
		var err error
		if f, err = filter.Compile[T](expr); f == nil {
			return nil, err
		}
		if f.PatternSize() <= keptPatternSize {
			c.filters.Add(key, f)
		}
	}
	spent := 0
	return f.Metered(func(steps int) {
		if spent += steps; spent > filter.MaxSteps && c.meter != nil {
			panic(stop{filter.ErrTooCostly})
		}
		c.meter.spend(steps)
	}), nil
}
