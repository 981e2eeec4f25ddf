package endpoint

import (
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// instanceRows is how many rows are looked up for one instance.
const instanceRows = 4

func readTree(r acl.Resource, prefix string) acl.Need {
	return acl.Need{Resource: r, Name: prefix, Level: acl.LevelRead, Tree: true}
}

func coversNodes(calls.Selection) []acl.Need { return []acl.Need{readTree(acl.Node, "")} }

func coversChecks(calls.StateRequest) []acl.Need {
	return []acl.Need{readTree(acl.Node, ""), readTree(acl.Service, "")}
}

func coversService(q calls.ServiceRequest) []acl.Need {
	return []acl.Need{readTree(acl.Node, ""), acl.Read(acl.Service, q.Service)}
}

// selected returns the changes that are left after pick, which is what the whole read does to each row.
func selected[S, T any](changes state.Changes[S], pick func(S) (T, bool)) state.Changes[T] {
	out := state.Changes[T]{Index: changes.Index, Rows: make([]state.Change[T], len(changes.Rows))}
	for i, change := range changes.Rows {
		out.Rows[i] = state.Change[T]{Key: change.Key, Gone: true}
		if change.Gone {
			continue
		}
		if row, kept := pick(change.Row); kept {
			out.Rows[i].Row, out.Rows[i].Gone = row, false
		}
	}
	return out
}

// instanceSharing follows a list of one service's instances, unless that is ordered by distance.
func instanceSharing[S, T any](
	changes func(*db.View, string, db.Moment, func()) (state.Changes[S], bool),
	picker func(*dispatch.Context, *calls.ServiceRequest) (func(S) (T, bool), error),
	key func(T) string,
) dispatch.Sharing[calls.ServiceRequest, T] {
	follow := func(c *dispatch.Context, q calls.ServiceRequest, since db.Moment) (state.Changes[T], bool) {
		pick, err := picker(c, &q)
		if err != nil || q.Near != (calls.Near{}) {
			return state.Changes[T]{}, false
		}
		found, known := changes(c.View, q.Service, since, func() { c.Visit(1) })
		return selected(found, pick), known
	}
	return dispatch.Sharing[calls.ServiceRequest, T]{Covers: coversService, Changes: follow, Key: key}
}

func healthSharing() dispatch.Sharing[calls.ServiceRequest, model.CheckServiceNode] {
	return instanceSharing(state.HealthChanges, healthPicker, func(in model.CheckServiceNode) string {
		return state.InstanceKey(in.Node.Node, in.Service.ID)
	})
}

func serviceNodeSharing() dispatch.Sharing[calls.ServiceRequest, *model.ServiceNode] {
	return instanceSharing(state.InstanceChanges, serviceNodePicker, func(in *model.ServiceNode) string {
		return state.InstanceKey(in.Node, in.ServiceID)
	})
}

// pickAll returns what pick makes of the rows that it keeps. The list is never nil.
func pickAll[S, T any](rows []S, pick func(S) (T, bool)) []T {
	out := make([]T, 0, len(rows))
	for _, row := range rows {
		if picked, kept := pick(row); kept {
			out = append(out, picked)
		}
	}
	return out
}
