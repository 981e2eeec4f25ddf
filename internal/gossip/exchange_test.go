package gossip

import (
	"testing"
	"time"
)

func TestAnAgentThatKnowsThePeerDoesNotAnnounceItselfAgain(t *testing.T) {
	t.Parallel()
	server, client := startPool(t, "s1", serverOf("one")), startPool(t, "c1")
	// Serf's clock advances at each announcement.
	clock := func() string { return client.Serf().Stats()["member_time"] }
	alone := clock()
	wantJoin(t, client, server, "")
	awaitMembers(t, 2, server, client)
	joined := clock()
	if err := client.exchange(server.Self().Addr, server.Self()); err != nil || joined == alone || clock() != joined {
		t.Errorf("the clock went from %s to %s to %s: %v", alone, joined, clock(), err)
	}
}

func TestAClientTellsARestartedServerOfItself(t *testing.T) {
	t.Parallel()
	server, client := startPool(t, "s1", serverOf("one")), startPool(t, "c1", func(o *Options) {
		// Its own gossip, which repeats the news of its joining for a while, must not be what does it.
		o.Tuning.GossipInterval, o.Tuning.ProbeInterval = time.Hour, time.Hour
	})
	wantJoin(t, client, server, "")
	awaitMembers(t, 2, server, client)
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	restarted := startPool(t, "s1", func(o *Options) { o.Self, o.Bind = server.Self(), server.Self().Addr })
	// A check gives up after a while, and the agent's own come every few seconds.
	for range 5 {
		_ = client.checkPath(t.Context())
	}
	if n := restarted.Serf().NumNodes(); n != 2 {
		t.Errorf("the server knows of %d members", n)
	}
}
