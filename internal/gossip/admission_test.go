package gossip

import (
	"net/netip"
	"testing"

	"github.com/hashicorp/memberlist"

	"example.com/muster/internal/codec"
)

func mention(t *testing.T, m Member) *memberlist.Node {
	tags := m.tags()
	meta, err := codec.Append([]byte{tagsMark}, &tags)
	if err != nil {
		t.Fatal(err)
	}
	return &memberlist.Node{Name: "other", Addr: []byte{127, 0, 0, 9}, Port: 8301, Meta: meta}
}

func TestAdmission(t *testing.T) {
	t.Parallel()
	pinned := func(o *Options) { o.Pin = "one" }
	for name, c := range map[string]struct {
		self     func(*Options)
		other    Member
		admitted bool
		cluster  string
	}{
		"same cluster":       {serverOf("one"), Member{Datacenter: "dc1", Cluster: "one"}, true, "one"},
		"no cluster yet":     {serverOf("one"), Member{Datacenter: "dc1"}, true, "one"},
		"another cluster":    {serverOf("one"), Member{Datacenter: "dc1", Cluster: "two", Server: true}, false, "one"},
		"another datacenter": {serverOf("one"), Member{Datacenter: "dc2", Cluster: "one"}, false, "one"},
		"a server binds":     {pinned, Member{Datacenter: "dc1", Cluster: "one.2", Server: true}, true, "one.2"},
		"a client does not":  {pinned, Member{Datacenter: "dc1", Cluster: "one"}, true, ""},
		"against the pin":    {pinned, Member{Datacenter: "dc1", Cluster: "two", Server: true}, false, ""},
		"over the WAN":       {func(o *Options) { o.WAN = true }, Member{Datacenter: "dc2", Cluster: "two", Server: true}, true, ""},
		"another network":    {func(o *Options) { o.Allowed = Networks{netip.MustParsePrefix("127.0.0.1/32")} }, Member{Datacenter: "dc1"}, false, ""},
	} {
		p := startPool(t, "self", c.self)
		other := mention(t, c.other)
		if err := (admission{p}).NotifyMerge([]*memberlist.Node{other, other}); err != nil {
			t.Errorf("%s: a whole list was refused: %v", name, err)
		}
		if err := (admission{p}).NotifyMerge([]*memberlist.Node{other}); (err == nil) != c.admitted || p.Cluster() != c.cluster {
			t.Errorf("%s: got %v, and the pool follows %q", name, err, p.Cluster())
		}
	}
}

func TestUnreadableEntriesAreRefused(t *testing.T) {
	t.Parallel()
	gate, good := admission{startPool(t, "self")}, mention(t, Member{Datacenter: "dc1"})
	for size := range good.Meta {
		cut := *good
		if cut.Meta = good.Meta[:size]; gate.NotifyAlive(&cut) == nil {
			t.Errorf("tags cut to %d bytes of %d were let in", size, len(good.Meta))
		}
	}
	long, nowhere := *good, *good
	long.Meta, nowhere.Addr = append(good.Meta, make([]byte, memberlist.MetaMaxSize)...), []byte{127, 0, 0}
	if gate.NotifyAlive(&long) == nil || gate.NotifyAlive(&nowhere) == nil || gate.NotifyAlive(good) != nil {
		t.Error("want only the intact entry let in")
	}
}

func TestARefusedMemberBlocksNobodyElse(t *testing.T) {
	t.Parallel()
	first, second := startPool(t, "s1", serverOf("one")), startPool(t, "s2", serverOf("one"))
	stray := startPool(t, "stray", func(o *Options) {
		o.Bind = netip.MustParseAddrPort("127.0.0.9:0")
		o.Self.Addr = o.Bind
	})
	wantJoin(t, second, first, "")
	wantJoin(t, stray, first, "")
	awaitMembers(t, 3, first)
	strict := startPool(t, "strict", func(o *Options) { o.Allowed = Networks{netip.MustParsePrefix("127.0.0.1/32")} })
	wantJoin(t, strict, first, "")
	awaitMembers(t, 3, strict)
	if _, listed := strict.Member("stray"); listed || strict.Serf().NumNodes() != 3 {
		t.Errorf("it lists %v", strict.Serf().Members())
	}
}
