package httpapi

import (
	"net/http"
	"slices"
	"strings"

	"example.com/muster/internal/acl"
)

// Route is one method on one path.
type Route struct {
	Method string
	// Path matches exactly, unless it ends in "*": then Call.Rest is what follows.
	Path   string
	Access Access
	Handle func(*Call) error
}

// Access says who checks the caller's token. Every route must say.
type Access struct {
	needs []acl.Need
	who   string
	// Open says why the route needs no token. It is empty for most.
	Open string
}

// ByServer is for routes that only pass the token on in an RPC.
func ByServer() Access { return Access{who: "server"} }

// ByHandler is for routes that use Call.Require or Call.Authorizer themselves.
func ByHandler() Access { return Access{who: "handler"} }

// Needs has the permissions checked before the handler runs.
func Needs(needs ...acl.Need) Access { return Access{who: "router", needs: needs} }

// Open lets anyone call, for the reason given.
func Open(why string) Access { return Access{who: "nobody", Open: why} }

// router matches paths as they are. ServeMux would redirect keys that hold "//" or "..".
type router struct {
	exact    map[string][]*Route
	prefixes []prefixRoutes
}

type prefixRoutes struct {
	prefix string
	routes []*Route
}

func newRouter(routes []Route) *router {
	rt := &router{exact: map[string][]*Route{}}
	for i := range routes {
		r := &routes[i]
		if r.Access.who == "" || find(rt.exact[r.Path], r.Method) != nil {
			panic("httpapi: " + r.Method + " " + r.Path + " is declared twice, or without Access")
		}
		rt.exact[r.Path] = append(rt.exact[r.Path], r)
	}
	for path, routes := range rt.exact {
		if prefix, ok := strings.CutSuffix(path, "*"); ok {
			rt.prefixes = append(rt.prefixes, prefixRoutes{prefix, routes})
			delete(rt.exact, path)
		}
	}
	slices.SortFunc(rt.prefixes, func(a, b prefixRoutes) int { return len(b.prefix) - len(a.prefix) })
	return rt
}

// match returns the routes for the longest matching path, one for each method.
func (rt *router) match(path string) (routes []*Route, rest string) {
	if routes := rt.exact[path]; routes != nil {
		return routes, ""
	}
	for _, p := range rt.prefixes {
		if rest, ok := strings.CutPrefix(path, p.prefix); ok {
			return p.routes, rest
		}
	}
	return nil, ""
}

// pattern returns the Path of the routes that match, or "".
func (rt *router) pattern(path string) string {
	if routes, _ := rt.match(path); routes != nil {
		return routes[0].Path
	}
	return ""
}

func find(routes []*Route, method string) *Route {
	for _, r := range routes {
		if r.Method == method {
			return r
		}
	}
	return nil
}

func allowed(routes []*Route) string {
	methods := []string{http.MethodOptions}
	for _, r := range routes {
		methods = append(methods, r.Method)
	}
	return strings.Join(methods, ",")
}
