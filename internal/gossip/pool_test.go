package gossip

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/fault"
)

func testOptions(name string) Options {
	anyPort := netip.MustParseAddrPort("127.0.0.1:0")
	return Options{
		Self: Member{Name: name, ID: "id of " + name, Datacenter: "dc1", Addr: anyPort}, Bind: anyPort, DataDir: "/" + name + "/",
		Tuning: Tuning{GossipInterval: 20 * time.Millisecond}, Logger: hclog.NewNullLogger(),
	}
}

func startPool(t *testing.T, name string, changes ...func(*Options)) *Pool {
	t.Helper()
	o := testOptions(name)
	for _, change := range changes {
		change(&o)
	}
	p, err := Start(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func serverOf(cluster string) func(*Options) {
	return func(o *Options) { o.Self.Server, o.Self.RaftID, o.Self.Cluster = true, "raft "+o.Self.Name, cluster }
}

func awaitMembers(t *testing.T, size int, pools ...*Pool) {
	t.Helper()
	for _, p := range pools {
		for changed := p.Changed(); p.Size() != size; changed = p.Changed() {
			select {
			case <-changed:
			case <-time.After(time.Minute):
				t.Fatalf("%s lists %v, want %d", p.Self().Name, p.Members(), size)
			}
		}
	}
}

// wantJoin joins, and checks the outcome. An empty code is success.
func wantJoin(t *testing.T, from, to *Pool, code fault.Code, parts ...string) {
	t.Helper()
	f := from.Join(t.Context(), to.Self().Addr, "").Fault
	if (f == nil) != (code == "") || (f != nil && f.Code != code) {
		t.Fatalf("%s joining %s: got %v, want %q", from.Self().Name, to.Self().Name, f, code)
	}
	for _, part := range parts {
		if !strings.Contains(f.Error(), part) {
			t.Errorf("want %q in %q", part, f)
		}
	}
}

func TestFence(t *testing.T) {
	one := newFence("lan dc1", "one")
	for other, want := range map[*fence]bool{
		newFence("lan dc1", "one"): true, newFence("lan dc1", ""): true,
		newFence("lan dc1", "two"): false, newFence("lan dc1", "one.2"): false, newFence("lan dc2", "one"): false, newFence("wan", ""): false,
	} {
		if one.admits(other) != want || other.admits(one) != want {
			t.Errorf("%x and %x: want %v", one, other, want)
		}
	}
}

func TestClustersStayApartWhoeverBridgesThem(t *testing.T) {
	t.Parallel()
	one, two, bridge := startPool(t, "s1", serverOf("one")), startPool(t, "s2", serverOf("two")), startPool(t, "bridge")
	wantJoin(t, bridge, one, "")
	wantJoin(t, bridge, two, fault.OtherCluster, "one", "two")
	wantJoin(t, two, bridge, fault.OtherCluster)
	wantJoin(t, one, two, fault.OtherCluster)
	if faults := two.Faults(); len(faults) != 1 || faults[0].Code != fault.OtherCluster {
		t.Errorf("the server that was called has %v", faults)
	}
	// Serf reconnects to the addresses that it remembers with no greeting.
	for _, p := range []*Pool{one, bridge, startPool(t, "bystander")} {
		if _, err := two.Serf().Join([]string{p.Self().Addr.String()}, true); err == nil {
			t.Errorf("%s let serf in", p.Self().Name)
		}
	}
	awaitMembers(t, 2, one, bridge)
	if two.Size() != 1 || bridge.Cluster() != "one" {
		t.Errorf("the second cluster lists %v, and the bridge follows %q", two.Members(), bridge.Cluster())
	}
}

func TestJoinRefusals(t *testing.T) {
	t.Parallel()
	server := startPool(t, "s1", serverOf("one"))
	wantJoin(t, startPool(t, "a", func(o *Options) { o.Self.Datacenter = "dc2" }), server, fault.WrongDatacenter, "dc1", "dc2")
	wantJoin(t, startPool(t, "b", func(o *Options) { o.WAN = true }), server, fault.WrongPort, "WAN")
	wantJoin(t, startPool(t, "c", func(o *Options) { o.Pin = "two" }), server, fault.OtherCluster, "cluster_id two")
	wantJoin(t, startPool(t, "d", serverOf("one.2")), server, fault.OtherCluster, "agent recover")
	wantJoin(t, startPool(t, "e", serverOf("one"), func(o *Options) { o.Self.RaftID = "raft s1" }), server, fault.IDConflict, "/e/raft")
	if c := startPool(t, "f").Join(t.Context(), server.Self().Addr, "two"); c.Fault == nil {
		t.Error("a remembered address led into another cluster")
	}
	if c := server.Join(t.Context(), server.Self().Addr, ""); !c.Self || c.Fault != nil || server.Size() != 1 {
		t.Errorf("joining itself gave %+v, and it lists %v", c, server.Members())
	}
}

func TestTheCloneIsBlamedWhoeverDials(t *testing.T) {
	t.Parallel()
	server, original := startPool(t, "s1", serverOf("one")), startPool(t, "original")
	wantJoin(t, original, server, "")
	awaitMembers(t, 2, server, original)
	clone := startPool(t, "clone", func(o *Options) { o.Self.ID = original.Self().ID })
	for _, pair := range [][2]*Pool{{clone, server}, {clone, original}, {original, clone}, {server, clone}} {
		wantJoin(t, pair[0], pair[1], fault.IDConflict, "/clone/node-id")
	}
}

func TestASurveyChangesNothing(t *testing.T) {
	t.Parallel()
	server := startPool(t, "s1", serverOf("one"))
	surveyor, release, err := NewSurveyor(testOptions("visitor"))
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	if s := surveyor.Survey(t.Context(), server.Self().Addr); s.Fault != nil || !s.UDP || s.Cluster != "one" || s.Peer.Name != "s1" || server.Size() != 1 {
		t.Errorf("got %+v, and the server lists %v", s, server.Members())
	}
}

func TestOnlyMembersAreCalledBack(t *testing.T) {
	t.Parallel()
	server, client := startPool(t, "s1", serverOf("one")), startPool(t, "c1")
	if result := client.AskCallBack(t.Context(), server.Self()); result != nil {
		t.Errorf("a stranger got %+v", result)
	}
	wantJoin(t, client, server, "")
	awaitMembers(t, 2, server)
	if result := client.AskCallBack(t.Context(), server.Self()); result == nil || !result.ok() {
		t.Errorf("a member got %+v", result)
	}
}
