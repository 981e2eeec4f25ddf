//go:build outside && linux

package upgrade

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/jwtmock"
)

func TestLoginWaitsForTheLastServerAndItsTokensWorkOnOldClients(t *testing.T) {
	t.Parallel()
	c, key := form(t, oldRelease, oldRelease), jwtmock.NewKey(t)
	s1, s2, s3 := c.servers[0], c.servers[1], c.servers[2]
	change(s1, newRelease)
	change(s2, newRelease)
	handOverTo(s1)
	writes := [][2]string{
		{"auth-method", fmt.Sprintf(`{"Name":"ci","Type":"jwt","Config":{"JWTValidationPubKeys":[%q]}}`, key.PEM())},
		{"token", `{"TemplatedPolicies":[{"TemplateName":"builtin/nomad-client"}]}`},
		{"role", `{"Name":"r","TemplatedPolicies":[{"TemplateName":"builtin/nomad-server"}]}`},
	}
	for _, w := range writes {
		if r := s1.HTTP(http.MethodPut, "/v1/acl/"+w[0], w[1]); r.Status == http.StatusOK || !strings.Contains(r.Body, s3.Name) {
			t.Errorf("%s, with an old server left: %d %s", w[0], r.Status, r.Body)
		}
	}
	change(s3, newRelease)
	waitReleases(s1, newLevel, newRelease, newRelease, newRelease)
	for _, w := range append(writes, [2]string{"binding-rule", `{"AuthMethod":"ci","BindType":"role","BindName":"r"}`}) {
		if r := s1.HTTP(http.MethodPut, "/v1/acl/"+w[0], w[1]); r.Status != http.StatusOK {
			t.Fatalf("%s: %d %s", w[0], r.Status, r.Body)
		}
	}
	sink := c.Dir + "/token"
	s3.CLI("login", "-method", "ci", "-bearer-token-file", harness.WriteFile(t, c.Dir+"/jwt", key.Sign(nil)), "-token-sink-file", sink)
	// The old client decides this one itself, from the template's rules.
	c.client.CLI("info", "-token-file", sink)
	if r := c.client.TryCLI("kv", "get", "-token-file", sink, "first"); r.Code == 0 {
		t.Error("the token reads a key")
	}
}
