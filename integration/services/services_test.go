package services

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/muster/integration/harness"
)

func TestServicesReachTheCatalogAndSurviveAKill(t *testing.T) {
	var broken atomic.Bool
	var watched atomic.Value
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hook" {
			body, _ := io.ReadAll(r.Body)
			watched.Store(string(body))
		} else if broken.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer app.Close()

	cluster := harness.New(t)
	server := cluster.Servers(1)[0]
	client := cluster.Client("c1", []*harness.Node{server}, fmt.Sprintf(`
		service { name = "web" check { id = "http" http = "%[1]s" interval = "1s" } }
		watches = [{ type = "checks" service = "web" handler_type = "http" http_handler_config { path = "%[1]s/hook" } }]`, app.URL))
	harness.StartReady(server, client)

	wantCatalog := func(want string) {
		t.Helper()
		harness.Eventually(t, "the catalog to hold "+want, func() error {
			checks, err := harness.Get[[]struct{ CheckID, Status string }](server, "/v1/health/node/c1")
			var states []string
			for _, c := range checks {
				states = append(states, c.CheckID+"="+c.Status)
			}
			slices.Sort(states)
			if got := strings.Join(states, " "); err == nil && got != want {
				return fmt.Errorf("it holds %s", got)
			}
			return err
		})
	}
	file := harness.WriteFile(t, client.Dir+"/db.hcl", `service { name = "db" check { id = "ttl" ttl = "1h" } }`)
	client.CLI("services", "register", file)
	if reply := client.HTTP(http.MethodPut, "/v1/agent/check/pass/ttl", ""); reply.Status != http.StatusOK {
		t.Fatal(reply.Body)
	}
	client.CLI("maint", "-enable", "-service", "db", "-reason", "vacuum")
	wantCatalog("_service_maintenance:db=critical http=passing serfHealth=passing ttl=passing")

	client.Kill()
	broken.Store(true)
	client.Start()
	wantCatalog("_service_maintenance:db=critical http=critical serfHealth=passing ttl=passing")
	harness.Contains(t, client.CLI("maint"), "vacuum")
	harness.Eventually(t, "the watch to report the failure", func() error {
		if body, _ := watched.Load().(string); !strings.Contains(body, "500 Internal Server Error") {
			return fmt.Errorf("it last sent %s", body)
		}
		return nil
	})
	harness.Contains(t, client.CLI("watch", "-type", "services"), `"db"`, `"web"`)

	client.HCL = []string{`check { name = "disk" ttl = "1h" }`}
	client.WriteConfig()
	client.CLI("reload")
	wantCatalog("_service_maintenance:db=critical disk=critical serfHealth=passing ttl=passing")
	client.CLI("services", "deregister", file)
	wantCatalog("disk=critical serfHealth=passing")
}
