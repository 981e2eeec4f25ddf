package state

import (
	"maps"
	"slices"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// WholeCatalog returns every node with its services and checks, and the index of that answer.
func WholeCatalog(v *db.View, visit func(rows int)) ([]*model.WholeNode, uint64) {
	index := max(allNodes.index(v), allInstances.index(v), allChecks.index(v))
	r, all := v.Untracked(), []*model.WholeNode{}
	for n := range nodeTable.All(r) {
		name := db.Key(foldName(n.Node))
		whole := &model.WholeNode{Node: *n, Checks: slices.Collect(checkTable.Prefix(r, name))}
		for in := range instanceTable.Prefix(r, name) {
			whole.Services = append(whole.Services, &in.Service)
		}
		visit(1 + len(whole.Services) + len(whole.Checks))
		all = append(all, whole)
	}
	return all, index
}

func isMirror(r db.Reader, n *model.Node) bool {
	return n.IsMirror(CheckByID(r, n.Node, model.SerfCheckID) != nil)
}

// editMirrors decides against the state that it is applied to, so it cannot undo what an agent that has just moved registered.
func editMirrors(tx *db.Tx, edits []model.MirrorEdit) (err error) {
	free := func(node string) bool {
		n := NodeByName(tx, node)
		return n == nil || isMirror(tx, n)
	}
	for _, e := range edits {
		switch q := e.Register; {
		case e.Deregister != nil:
			if free(e.Deregister.Node) {
				_, err = applyDeregister(tx, *e.Deregister)
			}
		case q == nil || q.Node == "" || !q.AsNode().IsMirror(slices.ContainsFunc(q.AllChecks(), isAgentHealth)):
			err = rpc.Errorf(rpc.Invalid, "a mirrored node needs a name and its mark, and cannot have an agent")
		case free(q.Node):
			// Taking the ID would remove the node that has it.
			if holder := NodeByID(tx, q.ID); holder != nil && foldName(holder.Node) != foldName(q.Node) {
				q.ID = ""
			}
			_, err = applyRegister(tx, *q)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isAgentHealth(c *model.HealthCheck) bool { return c.CheckID == model.SerfCheckID }

// endMirrors removes the mirrored nodes. External ones exist nowhere else once Consul is gone, and may stay as this cluster's own.
func endMirrors(tx *db.Tx, keepExternal bool) error {
	for _, n := range slices.Collect(nodeTable.All(tx)) {
		switch {
		case !isMirror(tx, n):
		case keepExternal && n.Meta[model.MirrorMeta] == model.MirrorOfExternal:
			own := *n
			own.Meta = maps.Clone(n.Meta)
			delete(own.Meta, model.MirrorMeta)
			if _, err := setNode(tx, own); err != nil {
				return err
			}
		default:
			deleteNode(tx, n.Node)
		}
	}
	return nil
}
