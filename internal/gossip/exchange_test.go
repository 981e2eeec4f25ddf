package gossip

import "testing"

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
