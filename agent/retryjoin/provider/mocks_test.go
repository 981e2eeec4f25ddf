package provider

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/muster/agent/retryjoin/cloudmock"
)

// These clouds have no emulator. The mocks' paths, versions, fields and paging follow the vendors' own
// Go clients and, for Google, the Compute API's discovery document.

// machine is a virtual machine in any of them.
type machine struct {
	ip, role, zone string
	stopped        bool
}

func running(ip string) machine { return machine{ip: ip, role: "server", zone: "west-a"} }

func (m machine) status(up, down string) string {
	if m.stopped {
		return down
	}
	return up
}

func authorized(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+canary {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next(w, r)
	}
}

// needs answers 400 unless the query has each of the name=value pairs.
func needs(next http.HandlerFunc, pairs ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, pair := range pairs {
			if name, value, _ := strings.Cut(pair, "="); r.FormValue(name) != value {
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprintf(w, `{"message":"the request lacks %s"}`, pair)
				return
			}
		}
		next(w, r)
	}
}

// errorShape is an API's error body, as a format for a code and a message, and its codes by status.
type errorShape struct {
	format string
	codes  map[int]string
}

func serveAPI(t *testing.T, shape errorShape, routes map[string]http.HandlerFunc) *cloudmock.Server {
	m := serve(t, routes)
	m.RefuseWith(func(w http.ResponseWriter, status int, message string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, shape.format, cmp.Or(shape.codes[status], "server_error"), message)
	})
	return m
}

func serve(t *testing.T, routes map[string]http.HandlerFunc) *cloudmock.Server {
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, handler)
	}
	return cloudmock.Serve(t, mux.ServeHTTP)
}

// pageOf renders the two machines on the page that param numbers. next is zero on the last page.
func pageOf(r *http.Request, param string, machines []machine, render func(machine) string) (items string, next int) {
	number, _ := strconv.Atoi(r.FormValue(param))
	number = max(number, 1)
	if 2*number < len(machines) {
		next = number + 1
	}
	return strings.Join(each(machines[2*number-2:min(2*number, len(machines))], render), ","), next
}

func unlessLast(next int, format string) string {
	if next == 0 {
		return "null"
	}
	return fmt.Sprintf(format, next)
}

func withRole(machines []machine, role string) (kept []machine) {
	for _, m := range machines {
		if m.role == role {
			kept = append(kept, m)
		}
	}
	return kept
}

func digitalOceanAPI(t *testing.T, machines []machine) *cloudmock.Server {
	shape := errorShape{`{"id":%q,"message":%q}`, map[int]string{401: "unauthorized", 403: "forbidden", 429: "too_many_requests"}}
	return serveAPI(t, shape, map[string]http.HandlerFunc{"GET /v2/droplets": authorized(func(w http.ResponseWriter, r *http.Request) {
		items, next := pageOf(r, "page", withRole(machines, r.FormValue("tag_name")), func(m machine) string {
			return fmt.Sprintf(`{"name":%[1]q,"status":%q,"region":{"slug":%q},"networks":{
				"v4":[{"ip_address":"127.9.9.9","type":"public"},{"ip_address":%[1]q,"type":"private"}],
				"v6":[{"ip_address":"2001:db8::1","type":"public"}]}}`, m.ip, m.status("active", "off"), m.zone)
		})
		fmt.Fprintf(w, `{"droplets":[%s],"links":{"pages":{"next":%s}}}`, items, unlessLast(next, `"http://127.0.0.1:0/v2/droplets?page=%d"`))
	})})
}

func hetznerAPI(t *testing.T, machines []machine) *cloudmock.Server {
	shape := errorShape{`{"error":{"code":%q,"message":%q,"details":null}}`, map[int]string{401: "unauthorized", 403: "forbidden", 429: "rate_limit_exceeded"}}
	return serveAPI(t, shape, map[string]http.HandlerFunc{"GET /v1/servers": authorized(func(w http.ResponseWriter, r *http.Request) {
		items, next := pageOf(r, "page", withRole(machines, strings.TrimPrefix(r.FormValue("label_selector"), "role=")), func(m machine) string {
			return fmt.Sprintf(`{"name":%[1]q,"status":%q,"location":{"name":%q},"private_net":[{"ip":%[1]q}],
				"public_net":{"ipv4":{"ip":"127.9.9.9"},"ipv6":{"ip":"2001:db8::/64"}}}`, m.ip, m.status("running", "off"), m.zone)
		})
		fmt.Fprintf(w, `{"servers":[%s],"meta":{"pagination":{"next_page":%s}}}`, items, unlessLast(next, "%d"))
	})})
}

func issueToken(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3599}`, canary)
}

// issueIdentityToken writes its numbers as strings, as Azure's managed identities do.
func issueIdentityToken(w http.ResponseWriter) {
	fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":"3599","expires_on":"%d"}`, canary, time.Now().Add(time.Hour).Unix())
}

func needsHeader(name, value string, next func(http.ResponseWriter)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(name) != value {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		next(w)
	}
}

func gceMetadata(t *testing.T) *cloudmock.Server {
	m := serve(t, map[string]http.HandlerFunc{
		"GET /computeMetadata/v1/instance/service-accounts/default/token": needsHeader("Metadata-Flavor", "Google", issueToken),
		"GET /computeMetadata/v1/project/project-id":                      needsHeader("Metadata-Flavor", "Google", func(w http.ResponseWriter) { fmt.Fprint(w, "proj") }),
	})
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(m.URL, "http://"))
	return m
}

func azureAPI(t *testing.T, machines []machine) *cloudmock.Server {
	list := func(render func(machine) string) http.HandlerFunc {
		return authorized(func(w http.ResponseWriter, r *http.Request) {
			items, next := pageOf(r, "$skiptoken", machines, render)
			fmt.Fprintf(w, `{"value":[%s],"nextLink":%s}`, items, nextLink(r, next))
		})
	}
	interfaces := list(func(m machine) string {
		return fmt.Sprintf(`{"name":%[1]q,"tags":{"Role":%q},"properties":{"virtualMachine":{"id":"/rg/%[1]s"},
			"ipConfigurations":[{"properties":{"privateIPAddress":%[1]q}}]}}`, m.ip, m.role)
	})
	vms := list(func(m machine) string {
		return fmt.Sprintf(`{"id":"/RG/%s","properties":{"instanceView":{"statuses":[
			{"code":"ProvisioningState/succeeded"},{"code":"PowerState/%s"}]}}}`, m.ip, m.status("Running", "deallocated"))
	})
	const set = "GET /subscriptions/sub/resourceGroups/rg/providers/Microsoft.Compute/virtualMachineScaleSets/set/"
	shape := errorShape{`{"error":{"code":%q,"message":%q}}`, map[int]string{401: "InvalidAuthenticationToken", 403: "AuthorizationFailed", 429: "TooManyRequests"}}
	return serveAPI(t, shape, map[string]http.HandlerFunc{
		"GET /subscriptions/sub/providers/Microsoft.Network/networkInterfaces":                   needs(interfaces, "api-version=2024-05-01"),
		"GET /subscriptions/sub/resourceGroups/rg/providers/Microsoft.Network/networkInterfaces": needs(interfaces, "api-version=2024-05-01"),
		"GET /subscriptions/sub/providers/Microsoft.Compute/virtualMachines":                     needs(vms, "api-version=2024-11-01", "statusOnly=true"),
		set + "networkInterfaces": needs(interfaces, "api-version=2018-10-01"),
		set + "virtualMachines":   needs(vms, "api-version=2024-11-01", "$expand=instanceView"),
	})
}

// nextLink repeats the request's own parameters, as Resource Manager's links do.
func nextLink(r *http.Request, next int) string {
	if next == 0 {
		return "null"
	}
	query := r.URL.Query()
	query.Set("$skiptoken", strconv.Itoa(next))
	return strconv.Quote("http://" + r.Host + r.URL.Path + "?" + query.Encode())
}

const azureSecret = "CANARY-azure=="

// azureLogin is both the token service and the metadata service.
func azureLogin(t *testing.T) *cloudmock.Server {
	const resource = "resource=https://management.azure.com/"
	return serve(t, map[string]http.HandlerFunc{
		"POST /tenant/oauth2/v2.0/token": func(w http.ResponseWriter, r *http.Request) {
			proof := r.FormValue("client_secret") + r.FormValue("client_assertion")
			if proof != azureSecret || r.FormValue("grant_type") != "client_credentials" || r.FormValue("client_id") != "client" || r.FormValue("scope") != "https://management.azure.com/.default" {
				w.WriteHeader(http.StatusUnauthorized)
				fmt.Fprintf(w, `{"error":"invalid_client","error_description":"AADSTS7000215: %s is wrong"}`, proof)
				return
			}
			issueToken(w)
		},
		"GET /metadata/identity/oauth2/token": needs(needsHeader("Metadata", "true", issueIdentityToken), "api-version=2018-02-01", resource),
		"GET /app-service":                    needs(needsHeader("X-Identity-Header", "proof", issueIdentityToken), "api-version=2019-08-01", resource),
		"GET /metadata/instance/compute":      needsHeader("Metadata", "true", func(w http.ResponseWriter) { fmt.Fprint(w, `{"subscriptionId":"sub"}`) }),
	})
}

func azureSecretKeys(login *cloudmock.Server) string {
	return " subscription_id=sub tenant_id=tenant client_id=client secret_access_key=" + azureSecret + " authority_host=" + login.URL
}
