package provider

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

// gceFilter is the forms that go-discover sends. The real API refuses many others, such as "tags.items=".
var gceFilter = regexp.MustCompile(`^(?:tags\.items:"([^"]*)"|labels\.role="([^"]*)"|\(tags\.items:"([^"]*)"\) AND \(labels\.role="([^"]*)"\)|)$`)

type jsonObject = map[string]any

// gceInstances answers with one page of the machines that match, two to a page, as arranged by items.
func gceInstances(machines []machine, items func(byZone map[string][]jsonObject, zone string) any) http.HandlerFunc {
	return authorized(func(w http.ResponseWriter, r *http.Request) {
		roles, zone := gceFilter.FindStringSubmatch(r.FormValue("filter")), r.PathValue("zone")
		if roles == nil {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":{"message":"Invalid list filter expression."}}`)
			return
		}
		matches := slices.DeleteFunc(slices.Clone(machines), func(m machine) bool {
			return zone != "" && zone != m.zone || slices.ContainsFunc(roles[1:], func(role string) bool { return role != "" && role != m.role })
		})
		byZone, mask := map[string][]jsonObject{}, r.FormValue("fields")
		_, next := pageOf(r, "pageToken", matches, func(m machine) string {
			instance := jsonObject{"name": m.ip, "status": m.status("RUNNING", "TERMINATED"), "tags": jsonObject{"items": []string{m.role}},
				"labels": tags{"role": m.role}, "networkInterfaces": []tags{{"networkIP": m.ip}}}
			for field := range instance {
				if !strings.Contains(mask, field) {
					delete(instance, field)
				}
			}
			byZone[m.zone] = append(byZone[m.zone], instance)
			return ""
		})
		reply := jsonObject{"items": items(byZone, zone)}
		if next != 0 && strings.Contains(mask, "nextPageToken") {
			reply["nextPageToken"] = strconv.Itoa(next)
		}
		_ = json.NewEncoder(w).Encode(reply)
	})
}

func gceAPI(t *testing.T, machines []machine) *cloudmock.Server {
	const project = "GET /compute/v1/projects/proj/"
	shape := errorShape{`{"error":{"errors":[{"reason":%q}],"message":%q}}`, map[int]string{401: "authError", 403: "forbidden", 429: "rateLimitExceeded"}}
	return serveAPI(t, shape, map[string]http.HandlerFunc{
		project + "zones/{zone}/instances": gceInstances(machines, func(byZone map[string][]jsonObject, zone string) any { return byZone[zone] }),
		project + "aggregated/instances": gceInstances(machines, func(byZone map[string][]jsonObject, _ string) any {
			items := jsonObject{"zones/empty": jsonObject{"warning": tags{"code": "NO_RESULTS_ON_PAGE"}}}
			for zone, instances := range byZone {
				items["zones/"+zone] = jsonObject{"instances": instances}
			}
			return items
		}),
		project + "zones": authorized(func(w http.ResponseWriter, r *http.Request) {
			pattern, ok := strings.CutPrefix(r.FormValue("filter"), "name eq ")
			var items []tags
			for _, zone := range []string{"northwest-a", "west-a", "west-b"} {
				if matches, _ := regexp.MatchString("^(?:"+pattern+")$", zone); ok && matches {
					items = append(items, tags{"name": zone})
				}
			}
			_ = json.NewEncoder(w).Encode(jsonObject{"items": items})
		}),
	})
}

func TestGCEFiltersOnTheServer(t *testing.T) {
	cloudmock.Isolate(t)
	gceMetadata(t)
	machines := []machine{running("127.0.0.1")}
	for i := range 20 {
		machines = append(machines,
			machine{ip: fmt.Sprint("127.0.1.", i+1), role: "client", zone: "west-a"},
			machine{ip: fmt.Sprint("127.0.2.", i+1), role: "server", zone: "northwest-a"})
	}
	api := gceAPI(t, machines)
	costs := func(keys string, addrs, requests int) {
		t.Helper()
		before := api.Requests()
		found, err := parse(t, "provider=gce endpoint="+api.URL+" "+keys).Lookup(t.Context(), 8301)
		if made := api.Requests() - before; err != nil || len(found.Addrs) != addrs || made != requests {
			t.Errorf("%s: %d addresses in %d requests, want %d in %d: %v", keys, len(found.Addrs), made, addrs, requests, err)
		}
	}
	const west = "tag_value=server zone_pattern=west-.*"
	costs("tag_value=server", 21, 11)
	costs("tag_value=client label_key=role label_value=client", 20, 10)
	costs(west, 1, 3)

	api.FailIf(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/zones") }, cloudmock.Fault{Status: 403})
	costs(west, 1, 1+11)
	api.FailIf(func(r *http.Request) bool { return strings.Contains(r.FormValue("filter"), "tags") }, cloudmock.Fault{Status: 400})
	costs("tag_value=server", 21, 1+21)

	api.FailIf(func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/west-b/") }, cloudmock.Fault{Status: 503})
	if found, _ := fails(t, parse(t, "provider=gce endpoint="+api.URL+" "+west), retryjoin.ReasonSourceFailed, "zone west-b"); len(found.Addrs) != 1 {
		t.Errorf("one zone's failure left %v", found.Addrs)
	}
}
