package migratecmd

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

// edit does to a catalog what a cluster would.
func (c catalog) edit(edits []model.MirrorEdit) {
	for _, e := range edits {
		if q := e.Deregister; q != nil {
			if n := c[q.Node]; q.ServiceID+q.CheckID == "" {
				delete(c, q.Node)
			} else {
				n.Services = slices.DeleteFunc(n.Services, func(s *model.NodeService) bool { return s.ID == q.ServiceID })
				n.Checks = slices.DeleteFunc(n.Checks, func(check *model.HealthCheck) bool { return check.CheckID == q.CheckID })
				consuldata.DropOrphans(n)
			}
			continue
		}
		q := e.Register
		if c[q.Node] == nil {
			c[q.Node] = &model.WholeNode{}
		}
		n := c[q.Node]
		if n.Node = *q.AsNode(); q.Service != nil {
			n.Services = append(slices.DeleteFunc(n.Services, func(s *model.NodeService) bool { return s.ID == q.Service.ID }), q.Service)
		}
		for _, check := range q.Checks {
			n.Checks = append(slices.DeleteFunc(n.Checks, func(old *model.HealthCheck) bool { return old.CheckID == check.CheckID }), check)
		}
	}
}

// healthy lists what DNS would answer.
func (c catalog) healthy() (found []string) {
	for _, n := range c {
		for _, s := range n.Services {
			if !slices.ContainsFunc(n.Checks, func(check *model.HealthCheck) bool {
				return check.Status == model.HealthCritical && (check.ServiceID == "" || check.ServiceID == s.ID)
			}) {
				found = append(found, s.Service+"@"+n.Node.Address)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func agentNode(name, address, status string, services ...string) *model.WholeNode {
	n := &model.WholeNode{Node: model.Node{Node: name, Address: address, ID: "id-" + address}, Checks: []*model.HealthCheck{{CheckID: model.SerfCheckID, Status: status}}}
	for _, s := range services {
		name, status, _ := strings.Cut(s, "=")
		n.Services = append(n.Services, &model.NodeService{ID: name, Service: name})
		n.Checks = append(n.Checks, &model.HealthCheck{CheckID: name, ServiceID: name, Status: status})
	}
	return n
}

func settle(t *testing.T, consul, muster catalog, holds map[string]time.Time, now time.Time) {
	t.Helper()
	plan := planMirrors(consul, muster, holds, now)
	consul.edit(plan.toConsul)
	muster.edit(plan.toMuster)
	if again := planMirrors(consul, muster, nil, now); len(again.toConsul)+len(again.toMuster) > 0 {
		t.Fatalf("the mirrors do not settle: %+v", again)
	}
}

func TestBothSidesFindTheSameHealthyServices(t *testing.T) {
	for seed := range uint64(100) {
		r, consul, muster := rand.New(rand.NewPCG(seed, 0)), catalog{}, catalog{}
		status := func() string { return []string{"passing", "passing", "warning", "critical"}[r.IntN(4)] }
		for range 30 {
			// A name may be in use on both sides, by different machines.
			i, name := r.IntN(2), fmt.Sprint("n", r.IntN(3))
			if side := []catalog{consul, muster}[i]; r.IntN(4) == 0 {
				delete(side, name)
			} else {
				side[name] = agentNode(name, fmt.Sprint(name, ".", i), status(), []string{"web=" + status(), "db=" + status()}[r.IntN(2):]...)
			}
			truth := catalog{}
			for i, side := range []catalog{consul, muster} {
				for name := range side {
					if n := side.own(name); n != nil {
						truth[fmt.Sprint(name, i)] = n
					}
				}
			}
			settle(t, consul, muster, nil, time.Time{})
			if want := truth.healthy(); !slices.Equal(consul.healthy(), want) || !slices.Equal(muster.healthy(), want) {
				t.Fatalf("seed %d: Consul finds %q and Muster %q; want %q", seed, consul.healthy(), muster.healthy(), want)
			}
		}
	}
}

func TestAHoldBridgesTheGapAndThenEnds(t *testing.T) {
	now := time.Unix(1e9, 0)
	for name, stop := range map[string]func(catalog){
		"leaves":    func(c catalog) { delete(c, "n") },
		"is killed": func(c catalog) { c["n"] = agentNode("n", "ip", "critical", "web=passing") },
		"registers its node once more as it leaves": func(c catalog) { c["n"] = &model.WholeNode{Node: c["n"].Node} },
	} {
		for _, arrives := range []bool{true, false} {
			consul, muster := catalog{"n": agentNode("n", "ip", "passing", "web=passing")}, catalog{}
			want := func(when string, services ...string) {
				t.Helper()
				if !slices.Equal(consul.healthy(), services) || !slices.Equal(muster.healthy(), services) {
					t.Errorf("an agent %s; %s, Consul finds %q and Muster %q", name, when, consul.healthy(), muster.healthy())
				}
			}
			settle(t, consul, muster, map[string]time.Time{"n": now.Add(time.Minute)}, now)
			stop(consul)
			want("before the next round", "web@ip")
			settle(t, consul, muster, nil, now)
			want("during the hold", "web@ip")
			if arrives {
				muster["n"] = agentNode("n", "ip", "passing", "web=critical", "db=passing")
				settle(t, consul, muster, nil, now)
				want("once it has moved", "db@ip")
			} else {
				settle(t, consul, muster, nil, now.Add(time.Minute))
				want("after the hold")
			}
		}
	}
}

func TestAMachineThatGoesBackIsFoundInMuster(t *testing.T) {
	consul, muster := catalog{"n": agentNode("n", "ip", "passing", "web=passing")}, catalog{"n": agentNode("n", "ip", "critical", "old=passing")}
	if settle(t, consul, muster, nil, time.Time{}); !slices.Equal(muster.healthy(), []string{"web@ip"}) || len(consul) != 1 {
		t.Errorf("Muster finds %q, and Consul has %d nodes", muster.healthy(), len(consul))
	}
}

func TestLateWritesBelongToTheFirstCutThatCoversThem(t *testing.T) {
	m := &model.Migration{Cuts: []model.MigrationCut{{Prefix: "a/b/", Index: 10, Keys: 2}, {Prefix: "a/", Index: 20, Keys: 1}, {Prefix: "c/", Index: 30, Keys: 1}}}
	got := fmt.Sprint(findLateWrites(m, "a/", tree{keys: []*model.KVEntry{
		{Key: "a/1", CreateIndex: 1, ModifyIndex: 20}, {Key: "a/b/1", CreateIndex: 1, ModifyIndex: 15, Session: "s"}, {Key: "b", CreateIndex: 40, ModifyIndex: 40},
	}}))
	if !strings.Contains(got, `"a/b/", which Muster owns (written: "a/b/1"; LOCKED: "a/b/1"; 1 deleted)`) || strings.Count(got, "still reach") != 1 {
		t.Error(got)
	}
}

func TestTokensGoBeforeThePoliciesThatTheyHeld(t *testing.T) {
	at := func(kind model.CopyKind, id, version string) model.CopyVersion {
		return model.CopyVersion{Kind: kind, ID: id, Version: version}
	}
	var got []string
	for _, o := range objectChanges(
		[]model.CopiedObject{{CopyVersion: at(model.CopyPolicy, "new", "1")}, {CopyVersion: at(model.CopyToken, "same", "1")}, {CopyVersion: at(model.CopyToken, "changed", "2")}},
		[]model.CopyVersion{at(model.CopyPolicy, "deny", "1"), at(model.CopyToken, "changed", "1"), at(model.CopyToken, "revoked", "1"), at(model.CopyToken, "same", "1")},
	) {
		got = append(got, o.ID+o.Version)
	}
	if want := []string{"revoked", "new1", "changed2", "deny"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyTheClusterThatIsMovingIsBelieved(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/catalog/service/consul" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, `[{"ID":"other"}]`)
	}))
	defer server.Close()
	api, err := apiclient.New(apiclient.Options{Addr: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	m := &mover{consul: side{"Consul", api}}
	if _, err := readTree(t.Context(), m.consul, ""); err == nil {
		t.Error("a proxy's 404 was taken for an empty store")
	}
	if err := m.checkSource(t.Context(), &model.Migration{Servers: []string{"ours"}}); err == nil || !strings.Contains(err.Error(), "not the one") {
		t.Errorf("another cluster was followed: %v", err)
	}
}
