package consuldata

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
)

// magic is the start of the map that opens the state.
const magic = "\x81\xa9LastIndex"

// IsSnapshot reports whether in is about to give the state inside one of Consul's snapshots.
func IsSnapshot(in *bufio.Reader) bool {
	head, _ := in.Peek(len(magic))
	return bytes.Equal(head, []byte(magic))
}

// Snapshot is what a snapshot holds besides its keys.
type Snapshot struct {
	model.Imported
	Report Report
	// ScopedTo names the datacenter that it came from, if any permission depends on that name.
	ScopedTo string
}

// The types of record that are read. ignorable is a flag on any type.
const (
	typeCatalog      = 0
	typeKey          = 2
	typeSession      = 3
	typeOldToken     = 4
	typeQuery        = 7
	typeOldBootstrap = 11
	typeIndex        = 16
	typeToken        = 17
	typePolicy       = 19
	typeRole         = 23
	typeBindingRule  = 25
	typeAuthMethod   = 27
	ignorable        = 128
)

// ReadSnapshot reads the state inside one of Consul's snapshots, and passes on each key as it comes.
// Sessions end: their keys are released, or deleted if that is their behaviour.
// The error for data that must not move is that of Report.Err.
func ReadSnapshot(in *bufio.Reader, checks Checks, key func(*model.KVEntry)) (*Snapshot, error) {
	r := &reader{frames: framer{in: in}, key: key, sessions: map[string]session{}, nodes: map[string]*model.WholeNode{}}
	r.LockDelays = map[string]model.Duration{}
	err := decode(r, func(header *struct{ LastIndex uint64 }) error {
		r.Index = header.LastIndex
		return nil
	})
	for n := 1; err == nil; n++ {
		var kind byte
		if kind, err = in.ReadByte(); errors.Is(err, io.EOF) {
			return r.finish(checks)
		}
		if err == nil {
			if err = r.record(kind &^ ignorable); err != nil {
				err = fmt.Errorf("record %d, of type %d: %w", n, kind, err)
			}
		}
	}
	return nil, fmt.Errorf("cannot read Consul's snapshot: %w", err)
}

type session struct {
	ID, Behavior string
	LockDelay    time.Duration
}

type registration struct {
	Tenancy
	ID, Node, Address, Datacenter, PeerName string
	TaggedAddresses, NodeMeta               map[string]string
	Service                                 *Service
	Check                                   *model.HealthCheck
}

type reader struct {
	Snapshot
	frames     framer
	key        func(*model.KVEntry)
	objects    Objects
	sessions   map[string]session
	nodes      map[string]*model.WholeNode
	datacenter string
}

func decode[T any](r *reader, use func(*T) error) error {
	data, err := r.frames.next(true)
	if err != nil {
		return err
	}
	v := new(T)
	// The decoder's own words could quote a secret.
	if codec.Decode(data, v) != nil {
		return errors.New("its fields are not of the types that Consul 1.7 writes")
	}
	return use(v)
}

func collect[T any](r *reader, list *[]*T) error {
	return decode(r, func(v *T) error {
		*list = append(*list, v)
		return nil
	})
}

func (r *reader) record(kind byte) error {
	switch kind {
	case typeCatalog:
		return decode(r, r.register)
	case typeKey:
		return decode(r, r.addKey)
	case typeSession:
		return decode(r, func(s *session) error {
			r.sessions[s.ID] = *s
			r.Report.Leave(Sessions, "")
			return nil
		})
	case typeOldToken:
		return decode(r, func(t *struct{ ID, Name, Type, Rules string }) error {
			r.objects.Tokens = append(r.objects.Tokens, &Token{SecretID: t.ID, Description: t.Name, Type: t.Type, Rules: t.Rules})
			return nil
		})
	case typeIndex:
		return decode(r, func(row *struct {
			Key   string
			Value uint64
		}) error {
			r.Index, r.HasACLs = max(r.Index, row.Value), r.HasACLs || row.Key == "acl-token-bootstrap"
			return nil
		})
	case typeQuery:
		return collect(r, &r.objects.Queries)
	case typeToken:
		return collect(r, &r.objects.Tokens)
	case typePolicy:
		return collect(r, &r.objects.Policies)
	case typeRole:
		return collect(r, &r.objects.Roles)
	case typeBindingRule:
		return collect(r, &r.objects.Rules)
	case typeAuthMethod:
		return collect(r, &r.objects.Methods)
	case typeOldBootstrap:
		r.HasACLs = true
	}
	if what := skipped(kind); what != "" {
		r.Report.Leave(what, "")
	}
	_, err := r.frames.next(false)
	return err
}

// skipped says what a type of record is, or nothing for Consul's own bookkeeping.
func skipped(kind byte) string {
	switch kind {
	case 5, 6, typeOldBootstrap, 29, 30, 31, 32, 33:
		return ""
	case 9:
		return "autopilot settings"
	case 12:
		return Intentions
	case 13, 14, 15:
		return "records of the mesh's certificate authority"
	case 22:
		return ConfigEntries
	case 35, 38, 40:
		return Peerings
	}
	return fmt.Sprintf("records of the unknown type %d", kind)
}

func (r *reader) addKey(k *Key) error {
	if k.Key == "" {
		return errors.New("a key has no name")
	}
	if err := k.Check(); err != nil {
		return err
	}
	r.Index = max(r.Index, k.CreateIndex, k.ModifyIndex)
	if k.Session != "" {
		s := cmp.Or(r.sessions[k.Session], session{LockDelay: model.DefaultLockDelay})
		r.LockDelays[k.Key] = model.Duration(min(s.LockDelay, model.MaxLockDelay))
		r.Report.Leave("locks, whose holders must be stopped first", k.Key)
		if s.Behavior == model.SessionDelete {
			r.Report.Leave("keys that end with their session", k.Key)
			return nil
		}
	}
	r.key(k.Entry())
	r.Report.Take("keys", 1)
	return nil
}

func (r *reader) register(q *registration) error {
	if q.PeerName != "" {
		r.Report.Leave(Peerings, "")
		return nil
	}
	name := strings.ToLower(q.Node)
	n := r.nodes[name]
	if n == nil {
		n = &model.WholeNode{Node: model.Node{ID: q.ID, Node: q.Node, Address: q.Address, TaggedAddresses: q.TaggedAddresses, Meta: q.NodeMeta}}
		r.nodes[name] = n
	}
	if q.Check != nil {
		n.Checks = append(n.Checks, q.Check)
	}
	switch s := q.Service; {
	case s == nil:
	case s.ID == model.ConsulServiceID:
		r.datacenter = cmp.Or(q.Datacenter, r.datacenter)
	case s.Check() != nil:
		return s.Check()
	case s.InMesh():
		r.Report.Leave(MeshServices, s.Service)
	default:
		n.Services = append(n.Services, &s.NodeService)
	}
	return cmp.Or(q.Tenancy.Check(), n.Node.Prepare())
}

func (r *reader) finish(checks Checks) (*Snapshot, error) {
	for _, name := range slices.Sorted(maps.Keys(r.nodes)) {
		switch n := r.nodes[name]; {
		case n.AgentHealth() != nil:
			r.Report.Leave("agents' nodes, which register themselves and their services again", n.Node.Node)
		case n.Node.IsMirror(false):
			r.Report.Leave("mirrors of Muster's nodes", n.Node.Node)
		default:
			DropOrphans(n)
			r.External = append(r.External, n)
			r.Report.Take("external nodes", 1)
			r.Report.Take("external services", len(n.Services))
		}
	}
	r.Objects, r.HasACLs = r.objects.Convert(checks, &r.Report), r.HasACLs || len(r.objects.Tokens) > 0
	if r.HasACLs {
		r.Report.Leave("choice of acl.default_policy and acl.enable_key_list_policy, which is in Consul's config; give Muster the same", "")
	}
	if r.objects.Scoped() {
		r.ScopedTo = r.datacenter
	}
	return &r.Snapshot, r.Report.Err()
}

// DropOrphans removes the checks of services that n does not have.
func DropOrphans(n *model.WholeNode) {
	known := map[string]bool{"": true}
	for _, s := range n.Services {
		known[s.ID] = true
	}
	n.Checks = slices.DeleteFunc(n.Checks, func(c *model.HealthCheck) bool { return !known[c.ServiceID] })
}
