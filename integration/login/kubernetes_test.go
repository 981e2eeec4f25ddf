//go:build outside

package login

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
	"example.com/muster/internal/jwtmock"
)

func TestAServiceAccountLogsInThroughARealAPIServer(t *testing.T) {
	t.Parallel()
	d, k := newDesk(t), tools.StartKubernetes(t)
	create := func(path, object string) {
		t.Helper()
		if err := k.Create(path, object); err != nil {
			t.Fatal(err)
		}
	}
	const core, rbac = "/api/v1/namespaces/default/", "/apis/rbac.authorization.k8s.io/v1/"
	for _, name := range []string{"muster", "web", "vault"} {
		create(core+"serviceaccounts", fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
	}
	create(core+"serviceaccounts", `{"metadata":{"name":"old","annotations":{"consul.hashicorp.com/service-name":"renamed"}}}`)
	create(core+"pods", `{"metadata":{"name":"web-0"},"spec":{"serviceAccountName":"web","containers":[{"name":"c","image":"web"}]}}`)
	host, caFile := k.Address()
	reviewer, web := k.IssueToken("muster", "{}"), k.IssueToken("web", "{}")
	d.acl("auth-method create -name k8s -type kubernetes", "-kubernetes-host", host, "-kubernetes-ca-cert", "@"+caFile, "-kubernetes-service-account-jwt", reviewer)
	d.acl("binding-rule create -method k8s -bind-name ${serviceaccount.name} -selector", "serviceaccount.namespace==default and serviceaccount.name!=vault")
	d.acl("binding-rule create -method k8s -bind-type node -bind-name ${pod.name} -selector", "pod.name is not empty")
	login := func(token string) harness.Result {
		return d.login(nil, "-method", "k8s", "-bearer-token-file", d.file(token))
	}
	// The API server takes a moment to notice a change, and remembers a verdict for ten seconds.
	await := func(token, output string) {
		t.Helper()
		harness.Eventually(t, "the answer "+output, func() error {
			r := login(token)
			return harness.Expect(strings.Contains(r.Stderr, output) && (r.Code == 0) == (output == ""), "it is %q", r.Stderr)
		})
	}
	allow := func(name, group, resource, verb string) {
		create(rbac+"clusterroles", fmt.Sprintf(`{"metadata":{"name":%q},"rules":[{"apiGroups":[%q],"resources":[%q],"verbs":[%q]}]}`, name, group, resource, verb))
		create(rbac+"clusterrolebindings", fmt.Sprintf(`{"metadata":{"name":%q},"roleRef":{"kind":"ClusterRole","name":%[1]q},
			"subjects":[{"kind":"ServiceAccount","name":"muster","namespace":"default"}]}`, name))
	}
	await(web, "needs the permission to create tokenreviews")
	allow("review", "authentication.k8s.io", "tokenreviews", "create")
	await(web, "needs the permission to get serviceaccounts")
	allow("look-up", "", "serviceaccounts", "get")
	await(web, "")

	d.wantToken(login(web), "web (Datacenters: all)")
	d.wantToken(login(k.IssueToken("old", "{}")), "renamed (Datacenters: all)")
	d.wantToken(login(k.IssueToken("web", `{"boundObjectRef":{"kind":"Pod","apiVersion":"v1","name":"web-0"}}`)), "web-0 (Datacenter: dc1)")
	d.wantRefusal(login(k.IssueToken("vault", "{}")), "no binding rule")
	d.wantRefusal(login(jwtmock.NewKey(t).Sign(jwtmock.Claims{"iss": host, "aud": host, "sub": "system:serviceaccount:default:web"})), "Kubernetes refuses the token")
	d.wantRefusal(login("eyJhbGciOiJub25lIn0."+strings.Split(web, ".")[1]+"."), "not a signed JWT")
	forMuster := k.IssueToken("web", `{"audiences":["muster"]}`)
	d.wantRefusal(login(forMuster), "audiences")

	ca, err := os.ReadFile(caFile)
	if err != nil {
		t.Fatal(err)
	}
	d.acl("auth-method update -name k8s -config", fmt.Sprintf(`{"Host":%q,"CACert":%q,"ServiceAccountJWT":%q,"Audiences":["muster"]}`, host, ca, reviewer))
	d.wantToken(login(forMuster), "web (Datacenters: all)")
	d.wantRefusal(login(web), "audiences")
	k.Remove(core + "serviceaccounts/web")
	d.wantRefusal(login(forMuster), "403")
	d.wantUnlogged(reviewer, web, forMuster)
}
