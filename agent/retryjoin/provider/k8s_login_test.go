package provider

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/internal/pki"
)

func TestKubernetesSaysWhichNamespaceItChose(t *testing.T) {
	api := kubernetesWith(t, cloudmock.Pod{IP: "127.0.0.1"})
	t.Setenv("KUBECONFIG", api.Kubeconfig("infra"))
	fails(t, parse(t, "provider=k8s"), retryjoin.ReasonNoAddresses, "its own, infra", "add namespace=default")
	if _, failure := fails(t, parse(t, "provider=k8s namespace=infra"), retryjoin.ReasonNoAddresses); strings.Contains(failure.Hint, "go-discover") {
		t.Errorf("with namespace= given: %s", failure.Hint)
	}
	api.Fail(cloudmock.Fault{Status: 403})
	fails(t, parse(t, "provider=k8s"), retryjoin.ReasonAccessDenied, "list on pods in namespace infra", "add namespace=default")
}

// asUser rewrites the kubeconfig with another user's settings, in YAML.
func asUser(t *testing.T, api *cloudmock.Kubernetes, user string) {
	text, err := os.ReadFile(api.Kubeconfig(""))
	if err != nil {
		t.Fatal(err)
	}
	head, rest, _ := strings.Cut(string(text), "users: ")
	_, tail, _ := strings.Cut(rest, "\n")
	writeFile(t, os.Getenv("KUBECONFIG"), head+"users: [{name: mock, user: {"+user+"}}]\n"+tail)
}

const execVersion = "client.authentication.k8s.io/v1"

func execUser(command string) string {
	return fmt.Sprintf("exec: {apiVersion: %s, command: %q, interactiveMode: IfAvailable, provideClusterInfo: true, installHint: ask for it}", execVersion, command)
}

// hangs holds a look-up at the mock, and then ends it.
func hangs(t *testing.T, source *retryjoin.Source, mock *cloudmock.Server) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	mock.FailIf(func(*http.Request) bool { cancel(); return true }, cloudmock.Fault{Silent: true})
	if _, err := source.Lookup(ctx, 8301); err == nil {
		t.Error("a look-up worked with no credentials")
	}
	mock.Heal()
}

func TestKubernetesExecPlugin(t *testing.T) {
	api := kubernetesWith(t, cloudmock.Pod{IP: "127.0.0.1"})
	var told, prints atomic.Value
	gives := func(token string, lasts time.Duration) {
		api.SetToken(token)
		prints.Store(fmt.Sprintf(`{"kind":"ExecCredential","apiVersion":%q,"status":{"token":%q,"expirationTimestamp":%q}}`,
			execVersion, token, time.Now().Add(lasts).Format(time.RFC3339)))
	}
	plugin := cloudmock.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		told.Store(r.Header.Get("Authorization"))
		fmt.Fprint(w, prints.Load())
	})
	asUser(t, api, execUser(play(t, "plugin "+plugin.URL)))
	source := parse(t, "provider=k8s")
	runs := func(want int) {
		t.Helper()
		before := plugin.Requests()
		finds(t, source, "127.0.0.1:8301")
		if finds(t, source, "127.0.0.1:8301"); plugin.Requests()-before != want {
			t.Errorf("two look-ups ran the plug-in %d times, want %d", plugin.Requests()-before, want)
		}
	}
	gives(canary+"1", time.Hour)
	hangs(t, source, plugin)
	runs(1)
	mentions(t, told.Load().(string), `"kind":"ExecCredential"`, execVersion, `"server":"`+api.URL, `"certificate-authority-data":"LS0t`, `"interactive":false`)

	gives(canary+"2", 0)
	fails(t, source, retryjoin.ReasonAccessDenied)
	runs(2)

	for output, want := range map[string]string{
		canary: "something other than",
		`{"apiVersion":"v0","status":{"token":"CANARY"}}`:                          "apiVersion",
		`{"apiVersion":"` + execVersion + `"}`:                                     "neither",
		`{"apiVersion":"` + execVersion + `","status":{"clientKeyData":"CANARY"}}`: "no pair",
	} {
		prints.Store(output)
		fails(t, source, retryjoin.ReasonNoCredentials, want)
	}
	plugin.Fail(cloudmock.Fault{Status: 500})
	fails(t, source, retryjoin.ReasonNoCredentials, "exit code 1", "500", "by hand")
	asUser(t, api, execUser("no-such-program-anywhere"))
	fails(t, source, retryjoin.ReasonNoCredentials, "not found", "ask for it")
	asUser(t, api, "token: "+canary+"2, "+execUser("no-such-program-anywhere"))
	finds(t, source, "127.0.0.1:8301")
}

func TestKubernetesExecPluginMayGiveACertificate(t *testing.T) {
	cloudmock.Isolate(t)
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"items":[{"status":{"phase":"Running","podIP":"127.0.0.1"}}]}`)
	}))
	api.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	api.StartTLS()
	defer api.Close()
	pair, err := pki.NewCA(pki.CAOptions{Name: "user", NotAfter: time.Now().Add(time.Hour)})
	if err != nil {
		t.Fatal(err)
	}
	output := fmt.Sprintf(`{"apiVersion":%q,"status":{"clientCertificateData":%q,"clientKeyData":%q}}`, execVersion, pair.Cert, pair.Key)
	t.Setenv("KUBECONFIG", tempFile(t, fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: u, user: {%s}}]}`,
		api.URL, execUser(play(t, "print "+strconv.Quote(output))))))
	finds(t, parse(t, "provider=k8s"), "127.0.0.1:8301")
}

func TestKubernetesOIDC(t *testing.T) {
	api := kubernetesWith(t, cloudmock.Pod{IP: "127.0.0.1"})
	idToken := func(lasts time.Duration) string {
		return "CANARY." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(lasts).Unix())) + ".signature"
	}
	fresh, renewed := idToken(time.Hour), idToken(2*time.Hour)
	// Each refresh token works once.
	generation := 0
	issuer := serve(t, map[string]http.HandlerFunc{
		"GET /.well-known/openid-configuration": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"token_endpoint":"http://%s/token"}`, r.Host)
		},
		"POST /token": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if id, secret, _ := r.BasicAuth(); id != "muster" || secret != "CANARY-client" || r.FormValue("refresh_token") != fmt.Sprint("CANARY-", generation) {
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprintf(w, `{"error":"invalid_grant","error_description":"%s is spent"}`, r.FormValue("refresh_token"))
				return
			}
			generation++
			fmt.Fprintf(w, `{"access_token":"unused","token_type":"Bearer","id_token":%q,"refresh_token":"CANARY-%d"}`, renewed, generation)
		},
	})
	holding := func(id, refresh string) {
		asUser(t, api, fmt.Sprintf("auth-provider: {name: oidc, config: {idp-issuer-url: %q, client-id: muster, client-secret: CANARY-client, id-token: %q, refresh-token: %q}}",
			issuer.URL, id, refresh))
	}
	source := parse(t, "provider=k8s")
	holding(fresh, "")
	fails(t, source, retryjoin.ReasonAccessDenied)
	api.SetToken(fresh)
	finds(t, source, "127.0.0.1:8301")
	holding(idToken(-time.Hour), "")
	fails(t, source, retryjoin.ReasonNoCredentials, "log in again")

	api.SetToken(renewed)
	holding(idToken(-time.Hour), "CANARY-0")
	hangs(t, source, issuer)
	finds(t, source, "127.0.0.1:8301")
	asked := issuer.Requests()
	finds(t, source, "127.0.0.1:8301")
	if finds(t, parse(t, "provider=k8s"), "127.0.0.1:8301"); issuer.Requests() != asked {
		t.Error("the new token was not kept")
	}
	if saved, _ := os.ReadFile(os.Getenv("KUBECONFIG")); !strings.Contains(string(saved), "refresh-token: CANARY-1") {
		t.Errorf("the new refresh token is not in:\n%s", saved)
	}
	holding("", "CANARY-0")
	fails(t, source, retryjoin.ReasonAccessDenied, "is spent", "log in again")
	asUser(t, api, "auth-provider: {name: gcp}")
	fails(t, source, retryjoin.ReasonNoCredentials, "gke-gcloud-auth-plugin")
}
