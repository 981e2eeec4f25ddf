package authmethod

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/internal/jwtmock"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// integration/acl asks a real API server. These are the answers that one does not give.
func TestOnlyAClearVerdictOfKubernetesCounts(t *testing.T) {
	t.Parallel()
	bearer, reviewer := jwtmock.NewKey(t).Sign(nil), filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(reviewer, []byte("reviewer\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	const good = `"authenticated":true,"audiences":["muster"],"user":{"username":"system:serviceaccount:shop:web","uid":"1"}`
	for _, tc := range []struct {
		status  int
		review  string
		code    rpc.Code
		refusal string
	}{
		{201, good, 0, ""},
		{201, ``, rpc.Denied, "not authenticated"},
		{201, good + `,"error":"bad ` + bearer + `"`, rpc.Denied, "bad <hidden>"},
		{201, strings.Replace(good, `"muster"`, "", 1), rpc.Denied, "Audiences"},
		{201, strings.Replace(good, "system:serviceaccount:", "", 1), rpc.Denied, "not a service account's"},
		{201, strings.Replace(good, ":web", ":../secrets/x", 1), rpc.Denied, "not a service account's"},
		{201, strings.Replace(good, `"1"`, `"0"`, 1), rpc.Denied, "earlier service account"},
		{307, good, rpc.Internal, "redirect"},
		{500, good, rpc.Internal, "status 500"},
	} {
		api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Header.Get("Authorization") != "Bearer reviewer":
				w.WriteHeader(http.StatusUnauthorized)
			case r.Method == http.MethodPost:
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(tc.status)
				_, _ = io.WriteString(w, `{"status":{`+tc.review+`}}`)
			case r.URL.Path == "/api/v1/namespaces/shop/serviceaccounts/web":
				_, _ = io.WriteString(w, `{"metadata":{"uid":"1"}}`)
			}
		}))
		id, err := NewVerifiers().Verify(t.Context(), &model.ACLAuthMethod{
			Type: model.ACLAuthKubernetes, ReviewerTokenFile: reviewer,
			Config: model.NewACLAuthConfig(model.ACLKubernetesConfig{Host: api.URL, CACert: certificateOf(api), Audiences: []string{"muster"}}),
		}, Proof{Bearer: bearer})
		api.Close()
		if wantError(t, tc.review, err, tc.code, tc.refusal); err == nil && (id.Subject != "kubernetes:shop:web" || id.Expires.IsZero()) {
			t.Errorf("%+v", id)
		}
	}
}
