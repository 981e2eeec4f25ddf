package local

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/model"
)

const web = `{"name":"web","check":{"id":"ttl","ttl":"1h"}}`

func TestChangesSyncAtOnceAndOnlyOnce(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.addService(web)
		n.wantWrites("+web ttl=critical")
		n.beat("ttl", "passing", "")
		n.wantWrites("ttl=passing")
		n.addService(web)
		n.beat("ttl", "passing", "")
		n.pass(10 * time.Minute)
		n.wantWrites()
		n.must(n.AddService(parse[model.ServiceDefinition](`{"name":"web","check":{"id":"new","ttl":"1h"}}`), true, anyone))
		n.wantWrites("new=critical", "-ttl")
		n.must(n.RemoveService("web", anyone))
		n.wantWrites("-web")
		n.must(n.Reload(Config{NodeMeta: map[string]string{"rack": "1"}}))
		n.wantWrites("node")
	})
}

func TestAntiEntropy(t *testing.T) {
	withNode(t, Config{Services: services(web)}, func(t *testing.T, n *node) {
		n.remote(func(f *fakeCatalog) {
			f.services = map[string]*model.NodeService{"stray": {}, "consul": {}}
			f.checks = map[string]*model.HealthCheck{"serfHealth": {CheckID: "serfHealth"}, "old": {CheckID: "old"}}
		})
		n.pass(time.Minute)
		n.wantWrites("+web ttl=critical", "-stray", "-old")
	})
	for nodes, want := range map[int]time.Duration{1: 1, 128: 1, 129: 2, 256: 2, 257: 3, 5000: 7} {
		if got := fullSyncInterval(nodes); got != want*time.Minute {
			t.Errorf("%d nodes sync every %s", nodes, got)
		}
	}
}

func TestCheckUpdateRestoresAServiceDeletedFromTheCatalog(t *testing.T) {
	withNode(t, Config{Services: services(web)}, func(t *testing.T, n *node) {
		n.remote(func(f *fakeCatalog) { clear(f.services); clear(f.checks) })
		n.beat("ttl", "passing", "")
		n.pass(time.Second)
		n.want("web ttl=passing")
	})
}

func TestOutageBacksOffUntilResync(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.remote(func(f *fakeCatalog) { f.calls, f.fail = 0, func(string) error { return errOutage } })
		n.addService(web)
		for i := range 60 {
			n.beat("ttl", "passing", fmt.Sprint(i))
			n.pass(time.Second)
		}
		n.remote(func(f *fakeCatalog) {
			if f.fail = nil; f.calls < 5 || f.calls > 12 {
				t.Errorf("%d calls in a minute's outage", f.calls)
			}
		})
		n.Resync()
		n.pass(10 * time.Millisecond)
		n.want("web ttl=passing")
	})
}

func TestChangesGoOnWhileTheServersRefuseReadsForLoad(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.addService(web)
		n.wantWrites("+web ttl=critical")
		n.remote(func(f *fakeCatalog) { f.busy = true })
		n.pass(2 * antiEntropyInterval)
		n.beat("ttl", "passing", "")
		n.wantWrites("ttl=passing")
	})
}

func TestTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.opts.Tokens = func() Tokens { return Tokens{Agent: "agent", ConfigFile: "file"} }
		n.boot(Config{Services: services(`{"name":"conf"}`)})
		n.wantWrites("node by agent", "+conf by file")
		n.addService(`{"name":"anonymous"}`)
		n.wantWrites("+anonymous")
		n.addService(`{"name":"web","token":"own","check":{"id":"ttl","ttl":"1h"}}`)
		n.beat("ttl", "passing", "")
		n.wantWrites("+web ttl=critical by own", "ttl=passing by own")

		n.remote(func(f *fakeCatalog) {
			f.fail = func(token string) error {
				if token == "own" {
					return ErrRefused
				}
				return nil
			}
		})
		n.beat("ttl", "warning", "")
		n.addService(`{"name":"other"}`)
		n.wantWrites("+other")
		n.must(n.RemoveService("web", anyone))
		n.wantWrites("-web by agent")
	})
}

func TestRefusedRemovalOfWhatIsGoneIsGivenUp(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.addService(`{"name":"web","token":"own"}`)
		n.wantWrites("+web by own")
		tries := 0
		n.remote(func(f *fakeCatalog) {
			clear(f.services)
			f.refuseRemoval = func(token string) {
				if token == "own" {
					tries++
				}
			}
		})
		n.must(n.RemoveService("web", anyone))
		n.pass(time.Hour)
		if tries != 2 {
			t.Errorf("%d tries, want one, and one more after reading the catalog", tries)
		}
	})
}

func TestAwaitSync(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		await := func(want time.Duration) {
			t.Helper()
			began := time.Now()
			if n.AwaitSync(t.Context()); time.Since(began) != want {
				t.Errorf("waited %v, want %v", time.Since(began), want)
			}
		}
		delay := func(d time.Duration, err error) {
			n.remote(func(f *fakeCatalog) { f.fail = func(string) error { time.Sleep(d); return err } })
		}
		await(0)
		delay(time.Second, nil)
		n.addService(`{"name":"a"}`)
		await(time.Second)
		n.wantWrites("+a")

		delay(3*time.Second, errOutage)
		n.addService(`{"name":"b"}`)
		await(syncPatience)
		// The call is still unanswered, and has had its time.
		n.addService(`{"name":"c"}`)
		await(0)
		time.Sleep(time.Second)
		n.addService(`{"name":"d"}`)
		await(0)
		delay(0, nil)
	})
}

func TestOutputIsHeldBack(t *testing.T) {
	withNode(t, Config{Services: services(web), CheckUpdateInterval: 5 * time.Minute}, func(t *testing.T, n *node) {
		output := func(want string) {
			t.Helper()
			n.remote(func(f *fakeCatalog) {
				if got := f.checks["ttl"].Output; got != want {
					t.Errorf("the catalog has %q, want %q", got, want)
				}
			})
		}
		n.beat("ttl", "critical", "first")
		output("first")
		n.beat("ttl", "critical", "second")
		n.pass(3 * time.Minute)
		output("first")
		n.pass(2 * time.Minute)
		output("second")
		n.beat("ttl", "passing", "third")
		output("third")
		n.must(n.Reload(Config{Services: services(web), DiscardCheckOutput: true}))
		n.beat("ttl", "warning", "fourth")
		output("")
	})
}

func TestTagOverride(t *testing.T) {
	const def = `{"name":"db","tags":["replica"],"enable_tag_override":true}`
	withNode(t, Config{}, func(t *testing.T, n *node) {
		tags := func(want string) {
			t.Helper()
			n.remote(func(f *fakeCatalog) {
				if got := f.services["db"].Tags; !slices.Equal(got, []string{want}) {
					t.Errorf("the catalog has %q, want %s", got, want)
				}
			})
			if got := n.Services()["db"].Tags; !slices.Equal(got, []string{want}) {
				t.Errorf("the node has %q, want %s", got, want)
			}
		}
		n.addService(def)
		n.remote(func(f *fakeCatalog) {
			promoted := *f.services["db"]
			promoted.Tags = []string{"primary"}
			f.services["db"] = &promoted
		})
		n.pass(time.Minute)
		tags("primary")
		n.boot(Config{})
		tags("primary")
		n.addService(def)
		tags("replica")
	})
}

func TestAChangeLeavesOnlyItselfToCompare(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		for i := range 200 {
			n.addService(fmt.Sprintf(`{"name":"s%d","check":{"ttl":"1h"}}`, i))
			if i%3 == 0 {
				n.must(n.RemoveService(fmt.Sprint("s", i/2), anyone))
			}
			synctest.Wait()
			n.mu.Lock()
			all, left := n.unsettled == nil, len(n.unsettled)
			n.mu.Unlock()
			if all || left > 4 {
				t.Fatalf("after %d services, the next sync compares all (%v) or %d entries", i+1, all, left)
			}
		}
	})
}

// Whatever happens on the way, the catalog and the disk end up equal to the node.
func TestConvergence(t *testing.T) {
	for seed := range uint64(40) {
		withNode(t, Config{}, func(t *testing.T, n *node) {
			r := rand.New(rand.NewPCG(seed, 0))
			var config Config
			// With an even seed nothing is lost, so each change must arrive by itself, with no full comparison to help.
			lossy := seed%2 == 1
			for range 60 {
				svc, check := fmt.Sprint("s", r.IntN(3)), fmt.Sprint("c", r.IntN(4))
				def := fmt.Sprintf(`{"name":%q,"port":%d,"check":{"id":%q,"ttl":"99h"}}`, svc, r.IntN(2), check)
				// Errors for unknown IDs are part of the mix.
				switch r.IntN(10) {
				case 0, 1:
					n.must(n.AddService(parse[model.ServiceDefinition](def), r.IntN(2) == 0, anyone))
				case 2:
					_ = n.RemoveService(svc, anyone)
				case 3:
					_ = n.AddCheck(&model.CheckDefinition{Name: check, ServiceID: []string{"", svc}[r.IntN(2)], TTL: 1 << 50}, anyone)
				case 4:
					_ = n.RemoveCheck(check, anyone)
				case 5:
					_ = n.UpdateTTL(check, []string{"passing", "warning"}[r.IntN(2)], "", anyone)
				case 6:
					_ = n.SetMaintenance(Maintenance{ServiceID: svc, Enable: r.IntN(2) == 0}, anyone)
				case 7:
					n.remote(func(f *fakeCatalog) { f.lose = lossy && !f.lose })
				case 8:
					config.Services = services(def)[:r.IntN(2)]
					n.must(n.Reload(config))
				case 9:
					n.pass(time.Second)
				}
				if synctest.Wait(); !lossy {
					n.want(summary(n.Services(), n.Checks()))
				}
			}
			n.remote(func(f *fakeCatalog) { f.lose = false })
			n.must(n.Reload(config))
			n.pass(maxRetry)
			want := summary(n.Services(), n.Checks())
			n.want(want)
			n.writes()
			n.boot(config)
			n.want(want)
			n.wantWrites()
			if t.Failed() {
				t.Fatalf("seed %d", seed)
			}
		})
	}
}
