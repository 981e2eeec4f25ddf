package dnsapi

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

// reload applies a change to the options that the fixture began with.
func (f *fixture) reload(change func(*Options)) {
	o := f.first
	change(&o)
	f.Reload(o)
}

func TestReloadAppliesToNamesAlreadyKnown(t *testing.T) {
	for _, stale := range []bool{true, false} {
		f := newFixture(t, func(o *Options) { o.AllowStale = stale })
		f.populate()
		// Enough that the reply is kept, and found again by its digest.
		f.instances("big", 40)
		asBefore := func() {
			t.Helper()
			f.want("web.service.consul A", "NOERROR | web.service.consul. 0 A 10.0.0.1 | web.service.consul. 0 A 10.0.1.2")
			f.want("n1.node.dc2.alt.test A", "NOERROR | n1.node.dc2.alt.test. 0 A 10.0.0.1")
			f.want("v1.web.service.dc2.consul A", "NOERROR | v1.web.service.dc2.consul. 0 A 10.0.0.1")
			f.want("m.service.consul SRV", `NOERROR | m.service.consul. 0 SRV 1 1 1 meta.node.dc1.consul. | +meta.node.dc1.consul. 0 A 10.0.0.5 | `+
				`+meta.node.dc1.consul. 0 TXT "k=a\\\"b" | +meta.node.dc1.consul. 0 TXT "plain"`)
			f.want("example.com A", "REFUSED")
			if got := f.send(overTCP(), message("big.service.consul A")).Answer; len(got) != 40 || got[0].Header().Ttl != 0 {
				t.Errorf("got %v", got)
			}
		}
		asBefore()
		// The options that are not settings are left out, and must stay as they were.
		f.Reload(Options{
			AllowStale: stale, Domain: "Other", OnlyPassing: true, TranslateWANAddrs: true, NodeTTL: 4 * time.Second, ARecordLimit: 7,
			ServiceTTL: map[string]time.Duration{"*": 3 * time.Second}, Recursors: []string{upstream(t, public)}, RecursorTimeout: patience,
		})
		f.want("web.service.other A", "NOERROR | web.service.other. 3 A 10.0.0.1")
		f.want("n1.node.dc2.other A", "NOERROR | n1.node.dc2.other. 4 A 192.0.2.1")
		f.want("v1.web.service.dc2.other A", "NOERROR | v1.web.service.dc2.other. 3 A 192.0.2.1")
		f.want("m.service.other SRV", "NOERROR | m.service.other. 3 SRV 1 1 1 meta.node.dc1.other. | +meta.node.dc1.other. 3 A 10.0.0.5")
		f.want("web.service.consul A", "NOERROR | web.service.consul. 5 A 192.0.2.0")
		if got := f.send(overTCP(), message("big.service.other A")).Answer; len(got) != 7 || got[0].Header().Ttl != 3 {
			t.Errorf("got %v", got)
		}
		f.reload(func(*Options) {})
		asBefore()
	}
}

func TestReloadInAnOutageKeepsWhatIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(o *Options) { o.MaxStale = 10 * time.Second })
		f.instances("web", 1)
		f.want("web.service.consul A", "NOERROR | web.service.consul. 0 A 10.1.0.0")
		f.down.Store(true)
		time.Sleep(time.Minute)
		f.want("web.service.consul A", servFail)
		f.reload(func(o *Options) { o.MaxStale, o.ServiceTTL = time.Hour, map[string]time.Duration{"web": time.Minute} })
		f.want("web.service.consul A", "NOERROR | web.service.consul. 60 A 10.1.0.0")
		f.reload(func(o *Options) { o.AllowStale = false })
		f.want("web.service.consul A", servFail)
	})
}

func TestReloadUnderLoadNeverMixesSettings(t *testing.T) {
	f := newFixture(t, nil)
	f.populate()
	var askers sync.WaitGroup
	for asker := range 8 {
		askers.Go(func() {
			for i := range 300 {
				if (i+asker)%5 == 0 {
					f.reload(func(o *Options) {
						if o.OnlyPassing = i%2 == 0; o.OnlyPassing {
							o.ServiceTTL = map[string]time.Duration{"web": time.Second}
						}
					})
				}
				w, reply := overTCP(), new(dns.Msg)
				f.serve(t.Context(), w, message("web.service.consul A"))
				// One instance passes, and another warns.
				if err := reply.Unpack(w.wire); err != nil || len(reply.Answer) == 0 || len(reply.Answer) != 2-int(reply.Answer[0].Header().Ttl) {
					t.Errorf("got %v, %v", reply, err)
					return
				}
			}
		})
	}
	if askers.Wait(); f.catalog.views.Len() != 2 {
		t.Errorf("%d views of one name under two sets of settings", f.catalog.views.Len())
	}
}
