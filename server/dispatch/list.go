package dispatch

import (
	"context"
	"slices"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// Sharing says how a List saves work. Its zero value saves none.
type Sharing[Q, T any] struct {
	// Covers gives permissions that should leave no row hidden. All tokens that have them get one result. Any others
	// that the handler asks about are noticed and required too, so it may depend on the token only through Sees.
	Covers func(q Q) []acl.Need
	// Changes, if it reports true, brings that result up to date in place of the handler. Key orders the rows.
	Changes func(c *Context, q Q, since db.Moment) (state.Changes[T], bool)
	Key     func(row T) string
}

// List is Read for a list that can be long. That is never encoded whole, and a caller who holds an earlier
// version is sent only the pieces that differ.
func List[Q, T any](d *Dispatcher, m rpc.Read[Q, []T], rule Rule[Q], s Sharing[Q, T], handle func(c *Context, q Q) ([]T, uint64, error)) {
	l := listRead[Q, T]{d, rule, s, handle}
	register(d, describe[Q, []T](m), KindRead, rule, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		return d.read(ctx, req, l.find)
	})
}

type listRead[Q, T any] struct {
	d    *Dispatcher
	rule Rule[Q]
	Sharing[Q, T]
	handle func(c *Context, q Q) ([]T, uint64, error)
}

func (l listRead[Q, T]) find(ctx context.Context, req *rpc.Request) (answer, error) {
	if l.Covers != nil {
		if a, shared, err := l.findShared(ctx, req); shared || err != nil {
			return a, err
		}
	}
	return findOwn(ctx, l.d, req, l.rule, l.whole)
}

func (l listRead[Q, T]) whole(c *Context, q Q) (*content, uint64, error) {
	rows, index, err := l.handle(c, q)
	if err != nil {
		return nil, 0, err
	}
	made, err := listContent(c.meter, rows)
	return made, index, err
}

// findShared gives the result from which nothing is hidden, if that is what the caller's token would get.
func (l listRead[Q, T]) findShared(ctx context.Context, req *rpc.Request) (_ answer, shared bool, _ error) {
	c, q, err := admit(l.d, l.d.opts.Store.View(), req, l.rule)
	if err != nil {
		return answer{}, false, err
	}
	covers := l.Covers(q)
	if !allowsAll(c.Authz, covers) {
		return answer{}, false, nil
	}
	a, e, err := l.d.find(ctx, req, cacheKey{method: req.Method, body: string(req.Body), anyToken: true}, l.computeShared(q, covers))
	if err != nil {
		return answer{}, false, err
	}
	// A token is never given data from after it lost the right to it.
	if a.meta.AsOf != c.View.Index() || e.seq > c.View.Seq() {
		c, _, err = admit(l.d, l.d.opts.Store.View(), req, l.rule)
	}
	if err != nil || !allowsAll(c.Authz, covers) || !allowsAll(c.Authz, e.needs) {
		l.d.release(a)
		return answer{}, false, err
	}
	if a.expires = c.Authz.Identity().Expires; req.MinIndex > 0 {
		a.rights = c.View.Watch()
	}
	return a, true, nil
}

func (l listRead[Q, T]) computeShared(q Q, covers []acl.Need) computeFunc {
	return func(m *meter, v *db.View, last *result) (result, error) {
		w := &witness{covers: covers}
		c := &Context{View: v, Authz: w, meter: m, filters: l.d.filters}
		if last != nil && last.content.pieces != nil && l.Changes != nil {
			w.others = slices.Clone(last.needs)
			if changes, known := l.Changes(c, q, last.moment); known {
				// Only the handler knows how to say that there are no rows.
				if made, err := amend(m, last.content, l.Key, changes.Rows); err != nil || made.rows > 0 {
					return w.result(made, max(changes.Index, last.meta.Index), err)
				}
			}
			w.others = nil
		}
		return w.result(l.whole(c, q))
	}
}

func allowsAll(a acl.Authorizer, needs []acl.Need) bool {
	return !slices.ContainsFunc(needs, func(n acl.Need) bool { return !a.Allows(n) })
}

// witness allows everything, and notes what it was asked beyond the permissions that it was told of.
type witness struct{ covers, others []acl.Need }

// maxOthers bounds the needs that a witness notes. After that, each stands for its whole resource.
const maxOthers = 16

func (w *witness) Allows(n acl.Need) bool {
	implies := func(held acl.Need) bool {
		return held == n || (held.Tree && held.Resource == n.Resource && held.Level == n.Level && strings.HasPrefix(n.Name, held.Name))
	}
	if !slices.ContainsFunc(w.covers, implies) && !slices.ContainsFunc(w.others, implies) {
		if len(w.others) >= maxOthers {
			n.Name, n.Tree = "", true
		}
		w.others = append(w.others, n)
	}
	return true
}

func (*witness) Identity() acl.Identity { return acl.Identity{} }

func (w *witness) result(made *content, index uint64, err error) (result, error) {
	if err != nil {
		return result{}, err
	}
	r := resultOf(made, index)
	r.needs = w.others
	return r, nil
}
