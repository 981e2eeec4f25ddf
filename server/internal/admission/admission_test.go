package admission

import (
	"net/netip"
	"testing"
	"time"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

func TestWhoMayTakeAName(t *testing.T) {
	const here, there = "10.0.0.1", "10.0.0.2"
	who := func(key, method, subject, address string) state.Admission {
		return state.Admission{Key: []byte(key), Admission: model.Admission{Node: "web", Method: method, Subject: subject, Address: address}}
	}
	held := who("old", "ec2", "a", here)
	live := []gossip.Member{{Name: "web", Addr: netip.MustParseAddrPort(here + ":8301")}}
	for _, c := range []struct {
		claim               state.Admission
		whileAlive, whenNot bool
	}{
		{who("old", "ec2", "a", there), true, true},
		{who("new", "ec2", "a", here), true, true},
		{who("new", "ec2", "a", there), false, true},
		{who("new", "ec2", "b", here), false, true},
		{who("new", "ec2", "b", there), false, false},
		{who("new", "jwt", "a", here), false, false},
	} {
		alive, dead := mayTakeName(c.claim, &held, nil, live), mayTakeName(c.claim, &held, nil, nil)
		if (alive == nil) != c.whileAlive || (dead == nil) != c.whenNot {
			t.Errorf("%+v: %v; %v", c.claim, alive, dead)
		}
	}
	if nameless := who("old", "jwt", "", here); mayTakeName(who("new", "jwt", "", there), &nameless, nil, nil) == nil {
		t.Error("two tokens with no subject are one identity")
	}
	if mayTakeName(held, &held, nil, []gossip.Member{{Name: "WEB", Server: true, Status: gossip.Failed}}) == nil {
		t.Error("a server that is down loses its name")
	}
	if mayTakeName(held, nil, &model.Node{Address: here}, live) != nil || mayTakeName(who("new", "ec2", "a", there), nil, nil, live) == nil {
		t.Error("a name that was set up by hand does not go by its address")
	}
}

func TestANonceIsGoodForOneNameAndRowForAMinute(t *testing.T) {
	n, now := nonces{key: []byte("key")}, time.Now()
	nonce := n.issue("web", 7, now)
	if !n.good(nonce, "WEB", 7, now.Add(59*time.Second)) {
		t.Error("a fresh nonce is refused")
	}
	if n.good(nonce, "db", 7, now) || n.good(nonce, "web", 8, now) || n.good(nonce, "web", 7, now.Add(time.Minute)) ||
		n.good(nil, "web", 7, now) || (nonces{key: []byte("other")}).good(nonce, "web", 7, now) {
		t.Error("a nonce works where it should not")
	}
}
