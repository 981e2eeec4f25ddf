package state

import (
	"errors"
	"maps"
	"slices"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// instance is a service on the node with this folded name.
type instance struct {
	Node    string
	Service model.NodeService
}

// nameCount counts the instances that use a service's name or, with Tag, a tag of that service.
// It lets the list of services be read without a look at any instance.
type nameCount struct {
	Service string
	Tag     *string
	Count   int
}

func (c *nameCount) key() string {
	if c.Tag == nil {
		return db.Key(c.Service)
	}
	return db.Key(c.Service, *c.Tag)
}

var (
	instanceTable = db.NewTable("services", func(in *instance) string { return db.Key(in.Node, in.Service.ID) }, instancesByName, instancesByIP)

	instancesByName = db.NewIndex("services by name", func(in *instance) []string {
		return []string{db.Key(foldName(in.Service.Service))}
	})
	instancesByIP = db.NewIndex("services by IP", func(in *instance) []string { return ipKeys(in.Service.Address) })

	nameTable = db.NewTable("service_names", (*nameCount).key)
)

//nolint:staticcheck // Consul's texts.
var (
	errMissingNode    = errors.New("Missing node registration")
	errMissingService = errors.New("Missing service registration")
)

// ServiceByID returns one instance on a node, or nil.
func ServiceByID(r db.Reader, node, serviceID string) *model.NodeService {
	if in := instanceTable.Get(r, db.Key(foldName(node), serviceID)); in != nil {
		return &in.Service
	}
	return nil
}

func sameService(a, b *model.NodeService) bool {
	return a.Kind == b.Kind && a.Service == b.Service && a.Address == b.Address && a.Port == b.Port &&
		a.SocketPath == b.SocketPath && *a.Weights == *b.Weights && a.EnableTagOverride == b.EnableTagOverride &&
		slices.Equal(a.Tags, b.Tags) && maps.Equal(a.Meta, b.Meta) && maps.Equal(a.TaggedAddresses, b.TaggedAddresses)
}

// setService creates or updates an instance on an existing node, and returns it as stored.
func setService(tx *db.Tx, node string, s model.NodeService) (*model.NodeService, error) {
	n := NodeByName(tx, node)
	if n == nil {
		return nil, errMissingNode
	}
	if s.Tags == nil {
		s.Tags = []string{}
	}
	if s.Weights == nil || s.Weights.Passing == 0 {
		s.Weights = new(model.DefaultWeights())
	}
	old := ServiceByID(tx, node, s.ID)
	switch {
	case old == nil:
		s.RaftIndex = stamp(tx, 0)
	case sameService(old, &s):
		return old, nil
	default:
		s.RaftIndex = stamp(tx, old.CreateIndex)
	}
	in, name := &instance{foldName(n.Node), s}, foldName(s.Service)
	if instancesByName.First(tx, name) == nil {
		touchName(tx, name, serviceChecks)
	}
	instanceTable.Put(tx, in)
	countNames(tx, &s, +1)
	instanceChanged(tx, in.Node, name)
	if old != nil {
		// The checks repeat their service's name and tags.
		for _, c := range slices.Collect(checksByOwner.Find(tx, in.Node, s.ID)) {
			if _, err := setCheck(tx, *c); err != nil {
				return nil, err
			}
		}
		releaseInstance(tx, in.Node, old)
	}
	return &in.Service, nil
}

// deleteService removes an instance with its checks.
func deleteService(tx *db.Tx, node, serviceID string) {
	node = foldName(node)
	old := instanceTable.Delete(tx, db.Key(node, serviceID))
	if old == nil {
		return
	}
	for _, c := range slices.Collect(checksByOwner.Find(tx, node, serviceID)) {
		deleteCheck(tx, node, c.CheckID)
	}
	releaseInstance(tx, node, &old.Service)
}

// releaseInstance settles the counts and marks of an instance that has been removed or replaced.
func releaseInstance(tx *db.Tx, node string, old *model.NodeService) {
	name := foldName(old.Service)
	countNames(tx, old, -1)
	instanceChanged(tx, node, name)
	if instancesByName.First(tx, name) == nil {
		retireName(tx, name, serviceNodes, serviceChecks, serviceHealth)
	}
}

func instanceChanged(tx *db.Tx, node, service string) {
	allInstances.touch(tx)
	touchName(tx, node, nodeServices)
	touchName(tx, service, serviceNodes, serviceHealth)
}

func touchServicesOfNode(tx *db.Tx, node string, topics ...topic) {
	for in := range instanceTable.Prefix(tx, db.Key(node)) {
		touchName(tx, foldName(in.Service.Service), topics...)
	}
}

func countNames(tx *db.Tx, s *model.NodeService, change int) {
	count := func(row *nameCount) {
		old := nameTable.Get(tx, row.key())
		if row.Count = change; old != nil {
			row.Count += old.Count
		}
		if row.Count == 0 {
			nameTable.Delete(tx, row.key())
		} else {
			nameTable.Put(tx, row)
		}
		if old == nil || row.Count == 0 {
			allNames.touch(tx)
		}
	}
	count(&nameCount{Service: s.Service})
	for _, tag := range s.Tags {
		count(&nameCount{Service: s.Service, Tag: &tag})
	}
}
