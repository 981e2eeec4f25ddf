package login

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/awsproof/stsmock"
	"example.com/muster/internal/jwtmock"
)

const root = "00c0ffee-0000-4000-8000-000000000001"

// desk is a client agent of a cluster that denies by default, and the file that its logins go to.
type desk struct {
	*harness.Node
	server *harness.Node
	sink   string
}

func newDesk(t *testing.T) desk {
	c, deny := harness.New(t), `log_level = "debug"
		acl { enabled = true, default_policy = "deny", tokens { initial_management = "`+root+`" } }`
	server := c.Server("s1", 1, deny)
	client := c.Client("c1", []*harness.Node{server}, deny)
	server.Token, client.Token = root, root
	harness.StartReady(server, client)
	return desk{client, server, filepath.Join(t.TempDir(), "token")}
}

// acl runs a command whose first words are in one string.
func (d desk) acl(words string, args ...string) string {
	d.T.Helper()
	return d.CLI(append(strings.Fields("acl "+words), args...)...)
}

func (d desk) file(text string) string {
	return harness.WriteFile(d.T, filepath.Join(d.T.TempDir(), "file"), text)
}

// login runs as a workload would, whose token file may not exist yet.
func (d desk) login(env []string, args ...string) harness.Result {
	d.Env = append(env, "CONSUL_HTTP_TOKEN_FILE="+d.sink)
	defer func() { d.Env = nil }()
	return d.TryCLI(append([]string{"login", "-token-sink-file", d.sink}, args...)...)
}

func (d desk) wantToken(r harness.Result, parts ...string) {
	d.T.Helper()
	if r.Code != 0 || r.Output() != "" {
		d.T.Fatalf("the login exited with %d: %s", r.Code, r.Output())
	}
	harness.Contains(d.T, d.acl("token read -self -token-file", d.sink), parts...)
}

func (d desk) wantRefusal(r harness.Result, reason string) {
	d.T.Helper()
	if r.Code != 1 || !strings.Contains(r.Stderr, reason) {
		d.T.Errorf("want a refusal with %q, and got exit code %d: %s", reason, r.Code, r.Output())
	}
}

func (d desk) wantUnlogged(secrets ...string) {
	d.T.Helper()
	for i, secret := range secrets {
		if strings.Contains(d.Log()+d.server.Log(), secret) {
			d.T.Errorf("secret %d is in a log", i)
		}
	}
}

func TestTheCommandsSetUpAndUseAJWTAndAnAWSRole(t *testing.T) {
	t.Parallel()
	d, key := newDesk(t), jwtmock.NewKey(t)
	config := fmt.Sprintf("\ufeff{\r\n\"JWTValidationPubKeys\": [%q], \"BoundAudiences\": [\"muster\"], \"ClaimMappings\": {\"app\": \"app\"}}\r\n", key.PEM())
	d.acl("auth-method create -name ci -type jwt -max-token-ttl 1h -config", "@"+d.file(config))
	harness.Contains(t, d.acl("auth-method update -name ci -description builds"), "builds", "1h0m0s", `"BoundAudiences"`)
	id := strings.Fields(d.acl("binding-rule create -method ci -bind-name unused -selector", `"app" in value`))[1]
	harness.Contains(t, d.acl("binding-rule update -bind-type templated-policy -bind-name builtin/service -bind-vars Name=${value.app} -id", id[:8]), `"app" in value`)
	harness.Contains(t, d.acl("templated-policy preview -name builtin/service -var name:web"), `service "web" {`)
	harness.Contains(t, d.acl("templated-policy list")+d.acl("templated-policy read -meta -name builtin/node"), "builtin/dns\n", `node "{{.Name}}"`)

	jwt := key.Sign(jwtmock.Claims{"aud": "muster", "app": "web", "sub": "build-7"})
	good := []string{"-method", "ci", "-meta", "a=b=c", "-bearer-token-file", d.file("\ufeff" + jwt + "\r\n")}
	d.wantRefusal(d.login(nil, append(good, "-token-sink-file", filepath.Join(d.sink, "nowhere"))...), "cannot be written")
	d.wantToken(d.login(nil, good...), "Auth Method:      ci", "builtin/service web", `{"a":"b=c"}`, "Expiration Time")
	d.wantRefusal(d.login(nil, "-method", "ci", "-bearer-token-file", d.file(key.Sign(jwtmock.Claims{"aud": "vault"}))), `audience "vault"`)
	secret, _ := os.ReadFile(d.sink)
	files, _ := os.ReadDir(filepath.Dir(d.sink))
	if info, _ := os.Stat(d.sink); len(secret) != len(root) || len(files) != 1 || (info.Mode() != 0o600 && runtime.GOOS != "windows") {
		t.Errorf("the sink has %d bytes and the mode %v, among %d files", len(secret), info.Mode(), len(files))
	}
	d.CLI("logout", "-token-file", d.sink)
	d.wantRefusal(d.TryCLI("logout", "-token-file", d.sink), "ACL not found")
	if list := d.acl("token list"); strings.Contains(list, "Auth Method") {
		t.Errorf("a login left a token behind:\n%s", list)
	}

	sts := stsmock.New(t)
	role := stsmock.Principal{Account: "111111111111", Role: "web", Session: "i-0abc", Tags: map[string]string{"team": "Shop"}}
	d.acl("auth-method create -name aws -type aws-iam -config", fmt.Sprintf(`{"BoundIAMPrincipalARNs": [%q], "STSEndpoint": %q, "IAMEndpoint": %[2]q,
		"ServerIDHeaderValue": "prod", "EnableIAMEntityDetails": true, "IAMEntityTags": ["team"]}`, role.ARN(), sts.URL))
	d.acl("binding-rule create -method aws -bind-type node -bind-name ${entity_tags.team}-${session_name}")
	d.acl("binding-rule create -method aws -bind-type join -bind-name *")
	asRole := strings.Fields("-method aws -aws-auto-bearer-token -aws-include-entity -aws-server-id-header-value prod -aws-sts-endpoint " + sts.URL)
	creds := sts.Add(role)
	d.wantToken(d.login(creds.Env(), asRole...), "shop-i-0abc (Datacenter: dc1)")
	role.Account = "222222222222"
	d.wantRefusal(d.login(sts.Add(role).Env(), asRole...), "222222222222:role/web is not trusted")
	d.wantRefusal(d.login(nil, asRole...), "no AWS credentials")
	d.wantUnlogged(jwt, string(secret), creds.SessionToken)
	harness.Contains(t, d.server.Log(), "build-7")

	d.server.Kill()
	harness.StartReady(d.server)
	d.WaitReady()
	d.wantToken(d.login(nil, good...), "builtin/service web")
	if list := d.acl("binding-rule list -method aws"); !strings.Contains(list, "BindType:     join") || strings.Contains(list, id) {
		t.Error(list)
	}
	d.acl("binding-rule delete -id", id)
	d.acl("auth-method delete -name ci")
	d.wantRefusal(d.TryCLI("acl", "token", "read", "-self", "-token-file", d.sink), "ACL not found")
	harness.Contains(t, d.acl("auth-method list"), "aws:\n   Type:          aws-iam\n")
}
