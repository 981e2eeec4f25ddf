package local

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/muster/internal/model"
)

func TestTTL(t *testing.T) {
	withNode(t, Config{CheckOutputMaxSize: 4}, func(t *testing.T, n *node) {
		n.addCheck(`{"name":"ttl","ttl":"10s"}`)
		n.beat("ttl", "passing", "")
		n.pass(time.Second)
		n.beat("ttl", "passing", "alive")
		n.pass(5 * time.Second)
		n.boot(Config{})
		n.pass(5*time.Second - 1)
		n.want("ttl=passing")
		n.pass(1)
		n.want("ttl=critical")
		if got, want := n.Checks()["ttl"].Output, "TTL expired (last output before timeout follows): aliv ... (captured 4 of 5 bytes)"; got != want {
			t.Errorf("output is %q", got)
		}

		n.beat("ttl", "passing", "")
		n.stop()
		n.pass(time.Minute)
		n.boot(Config{})
		n.want("ttl=critical")

		n.beat("ttl", "passing", "")
		n.must(n.RemoveCheck("ttl", anyone))
		n.addCheck(`{"name":"ttl","ttl":"10s"}`)
		if err := n.UpdateTTL("other", "passing", "", anyone); !errors.Is(err, ErrNotFound) {
			t.Errorf("got %v", err)
		}
		afterCrash, err := New(n.opts, Config{})
		if err != nil || afterCrash.Checks()["ttl"].Status != "critical" {
			t.Errorf("a removed check's heartbeat came back (%v)", err)
		}
	})
}

func TestDeregisterCriticalServiceAfter(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		const def = `{"name":"web","check":{"id":"ttl","ttl":"10s","deregister_critical_service_after":"2m"}}`
		n.addService(def)
		n.pass(110 * time.Second)
		n.beat("ttl", "passing", "")
		n.pass(129 * time.Second)
		n.want("web ttl=critical")
		n.pass(time.Second)
		n.want("")
		n.boot(Config{})
		n.want("")
	})
}

func TestReload(t *testing.T) {
	withNode(t, Config{Services: services(web, `{"name":"old"}`)}, func(t *testing.T, n *node) {
		n.addService(`{"name":"api"}`)
		n.addCheck(`{"name":"extra","service_id":"old","ttl":"1h"}`)
		n.must(n.SetMaintenance(Maintenance{ServiceID: "web", Enable: true}, anyone))
		n.beat("ttl", "passing", "")
		n.writes()
		n.must(n.Reload(Config{Services: services(strings.Replace(web, "1h", "2h", 1))}))
		n.wantWrites("-old")
		const want = "api web _service_maintenance:web=critical ttl=passing"
		n.want(want)

		for text, config := range map[string]Config{
			"does not exist":             {Checks: []model.CheckDefinition{{Name: "c", ServiceID: "web", TTL: 1}}},
			"enable_local_script_checks": {Checks: []model.CheckDefinition{{Name: "c", Args: []string{"x"}, Interval: 1}}},
			"servers are registered":     {Services: services(`{"name":"consul"}`)},
		} {
			if err := n.Reload(config); err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want %q", err, text)
			}
			n.want(want)
		}
		n.boot(Config{Services: services(web)})
		n.want(want)
	})
}

func TestDamagedFilesDoNotBlockTheStart(t *testing.T) {
	for _, content := range []string{"", "\x00\x00\x00", `{"Service":{"Na`, "null", `{"Checks":[null]}`, `{"Service":{"ID":"x","Name":"x"}}`} {
		withNode(t, Config{}, func(t *testing.T, n *node) {
			n.addService(web)
			n.addService(`{"name":"lost"}`)
			n.beat("ttl", "passing", "")
			n.stop()
			n.must(n.opts.Dir.WriteFile(serviceFile("lost"), []byte(content)))
			n.must(n.opts.Dir.WriteFile(fileName(heartbeatsDir, "ttl"), []byte(content)))
			n.boot(Config{Checks: []model.CheckDefinition{{Name: "c", ServiceID: "lost", TTL: 1}}})
			n.want("web ttl=critical")
			if kept, err := n.opts.Dir.ReadFile(serviceFile("lost")); err != nil || string(kept) != content {
				t.Errorf("the damaged file was not kept: %v", err)
			}
		})
	}
}

// The names and the content of the files are a promise to later versions.
func TestStoredFormat(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.addService(web)
		n.beat("ttl", "passing", "ok")
		got, err := n.opts.Dir.ReadFile("services/4b5e57f6eb2f42b9039b3d1e13929295.json")
		const want = `{"Service":{"ID":"web","Name":"web"},"Checks":[{"ID":"ttl","Name":"Service 'web' check","ServiceID":"web","TTL":"1h0m0s"}]}`
		if string(got) != want {
			t.Errorf("got %s, %v", got, err)
		}
		got, err = n.opts.Dir.ReadFile(fileName("checks/ttl", "ttl"))
		if !strings.HasPrefix(string(got), `{"Status":"passing","Output":"ok","At":"`) {
			t.Errorf("got %s, %v", got, err)
		}
	})
}

func TestFailedWriteChangesNothing(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.addService(web)
		n.must(n.opts.Dir.Close())
		if n.AddService(&model.ServiceDefinition{Name: "db"}, false, anyone) == nil || n.RemoveService("web", anyone) == nil {
			t.Error("a change that is not on disk was accepted")
		}
		n.beat("ttl", "passing", "")
		n.want("web ttl=passing")
	})
}

func TestScriptsNeedPermission(t *testing.T) {
	script := &model.CheckDefinition{Name: "c", Args: []string{filepath.Join(t.TempDir(), "absent")}, Interval: model.Duration(time.Hour)}
	withNode(t, Config{EnableLocalScriptChecks: true}, func(t *testing.T, n *node) {
		inService := &model.ServiceDefinition{Name: "web", Check: script}
		for _, err := range []error{n.AddCheck(script, anyone), n.AddService(inService, false, anyone)} {
			if !errors.Is(err, ErrScriptsDisabled) {
				t.Errorf("got %v", err)
			}
		}
		n.want("")
		n.must(n.Reload(Config{EnableScriptChecks: true}))
		n.must(n.AddCheck(script, anyone))
		for _, forbid := range []func(Config){func(c Config) { n.must(n.Reload(c)) }, n.boot} {
			forbid(Config{EnableLocalScriptChecks: true})
			n.pass(time.Second)
			if got := n.Checks()["c"].Output; !strings.HasPrefix(got, "Scripts are disabled") {
				t.Errorf("a stored script check says %q", got)
			}
		}
	})
}

func TestRestartKeepsTheCatalogsStateUntilTheFirstRun(t *testing.T) {
	config := Config{EnableLocalScriptChecks: true, Checks: []model.CheckDefinition{
		{Name: "c", Args: []string{filepath.Join(t.TempDir(), "absent")}, Interval: model.Duration(time.Hour)},
	}}
	withNode(t, config, func(t *testing.T, n *node) {
		n.stop()
		n.remote(func(f *fakeCatalog) {
			f.checks["c"] = &model.HealthCheck{CheckID: "c", Name: "c", Type: "script", Status: "passing"}
		})
		n.boot(config)
		n.wantWrites()
		n.pass(100 * time.Millisecond)
		n.wantWrites("c=critical")
	})
}

func TestPermitCoversWhatIsReplaced(t *testing.T) {
	denied := errors.New("denied")
	onlyMine := func(service string) error {
		if service != "mine" {
			return denied
		}
		return nil
	}
	withNode(t, Config{Services: services(web, `{"name":"mine"}`)}, func(t *testing.T, n *node) {
		n.addCheck(`{"name":"node","ttl":"1h"}`)
		for i, err := range []error{
			n.AddService(&model.ServiceDefinition{Name: "web"}, false, onlyMine),
			n.AddService(&model.ServiceDefinition{ID: "web", Name: "mine"}, false, onlyMine),
			n.AddService(&model.ServiceDefinition{Name: "mine", Check: &model.CheckDefinition{ID: "ttl", TTL: 1}}, false, onlyMine),
			n.AddCheck(&model.CheckDefinition{Name: "node", ServiceID: "mine", TTL: 1}, onlyMine),
			n.AddCheck(&model.CheckDefinition{Name: "new", TTL: 1}, onlyMine),
			n.RemoveService("web", onlyMine),
			n.RemoveCheck("node", onlyMine),
			n.UpdateTTL("ttl", "passing", "", onlyMine),
			n.SetMaintenance(Maintenance{}, onlyMine),
			n.SetMaintenance(Maintenance{ServiceID: "web", Enable: true}, onlyMine),
		} {
			if !errors.Is(err, denied) {
				t.Errorf("call %d: got %v", i, err)
			}
		}
		n.want("mine web node=critical ttl=critical")
	})
}

func TestLocalAlias(t *testing.T) {
	withNode(t, Config{}, func(t *testing.T, n *node) {
		n.addService(`{"name":"proxy","check":{"id":"a","alias_service":"web"}}`)
		n.want("proxy a=critical")
		n.addService(web)
		n.addCheck(`{"name":"b","service_id":"web","alias_service":"proxy"}`)
		n.want("proxy web a=critical b=critical ttl=critical")
		n.beat("ttl", "warning", "slow")
		n.want("proxy web a=warning b=warning ttl=warning")
		n.beat("ttl", "passing", "")
		n.want("proxy web a=passing b=passing ttl=passing")
		n.must(n.SetMaintenance(Maintenance{Enable: true}, anyone))
		n.want("proxy web _node_maintenance=critical a=critical b=critical ttl=passing")
		n.must(n.SetMaintenance(Maintenance{}, anyone))
		n.must(n.RemoveService("web", anyone))
		n.want("proxy a=critical")
	})
}

func TestRemoteAlias(t *testing.T) {
	withNode(t, Config{Services: services(web)}, func(t *testing.T, n *node) {
		want := func(after time.Duration, status, output string) {
			t.Helper()
			n.pass(after)
			if got := n.Checks()["a"]; got.Status != status || !strings.Contains(got.Output, output) {
				t.Errorf("got %s %q, want %s %q", got.Status, got.Output, status, output)
			}
		}
		n.addService(`{"name":"proxy","check":{"id":"a","alias_node":"n2","alias_service":"web"}}`)
		n.beat("ttl", "warning", "slow")
		want(2*time.Second, "warning", "slow")
		n.remote(func(f *fakeCatalog) { f.fail = func(string) error { return errOutage } })
		want(10*time.Second, "warning", "slow")
		want(20*time.Second, "critical", "no leader")
		n.remote(func(f *fakeCatalog) { f.fail = nil })
		n.must(n.RemoveCheck("ttl", anyone))
		want(20*time.Second, "passing", "")
		n.must(n.RemoveService("web", anyone))
		want(2*time.Second, "critical", "could not be found")
	})
}
