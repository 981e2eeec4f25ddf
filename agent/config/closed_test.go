package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/internal/clustersecret"
	"example.com/muster/internal/jwtmock"
)

var (
	testPin   = "sha256:" + strings.Repeat("ab", 32)
	attesting = `auto_config { enabled = true, auth_method = "m", ca_pin = "` + testPin + `" }`
)

func TestAClusterSecretTurnsOnWhatIsNotSet(t *testing.T) {
	secret := clustersecret.New()
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte("\uFEFF"+secret+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c, warnings := mustLoadWith(t, testOptions(), "-server", "-cluster-secret-file="+file, "-https-port=8501")
	rpc := c.TLS.InternalRPC
	equal(t, []any{c.ClusterSecrets, c.ACL.Enabled, c.ACL.DefaultPolicy, rpc.VerifyIncoming, rpc.VerifyOutgoing, rpc.VerifyServerHostname, c.TLS.HTTPS.VerifyIncoming},
		[]any{[]string{secret}, true, "deny", true, true, true, false})
	if shown := fmt.Sprint(c.Redacted()); len(warnings) > 0 || strings.Contains(shown, secret) {
		t.Errorf("warnings %q, and settings %s", warnings, shown)
	}

	c, warnings = mustLoadWith(t, testOptions(ClusterSecretVariable, secret), "-server", "-hcl", `verify_incoming = false, acl { tokens { dns = "x" } }`)
	if c.TLS.InternalRPC.VerifyIncoming || c.AutoConfig.Authorization.ShareDNSToken || !strings.Contains(fmt.Sprint(warnings), "does not close the server port") {
		t.Errorf("the operator's settings did not win, or drew no warning: %q", warnings)
	}
}

func TestServerAddressesDefaultToTheServerPort(t *testing.T) {
	c := mustLoad(t, "-retry-join=10.0.0.1", "-hcl", attesting, "-hcl", `auto_config { server_addresses = ["10.0.0.2", "10.0.0.3:9"] }`)
	var addrs []string
	for _, source := range c.JoinLAN.Retry {
		found, _ := source.Lookup(t.Context(), 8301)
		addrs = append(addrs, fmt.Sprint(found.Addrs))
	}
	equal(t, addrs, []string{"[10.0.0.1:8301]", "[10.0.0.2:8300]", "[10.0.0.3:9]"})
}

func TestAnAuthMethodReadsAlikeFromHCLAndJSON(t *testing.T) {
	pem := jwtmock.NewKey(t).PEM()
	load := func(text string) ACLMethodDefinition {
		return mustLoad(t, "-server", "-hcl", "acl { enabled = true }", "-hcl", text).AuthMethods[0]
	}
	hcl := load(fmt.Sprintf(`acl { auth_method { name = "m", type = "jwt"
		config { JWTValidationPubKeys = [%q], ClaimMappings { sub = "id" } }
		binding_rule { bind_type = "join", bind_name = "${value.id}" } } }`, pem))
	json := load(fmt.Sprintf(`{"acl": {"auth_methods": [{"Name": "m", "Type": "jwt",
		"Config": [{"JWTValidationPubKeys": [%q], "ClaimMappings": [{"sub": "id"}]}],
		"binding_rules": [{"BindType": "join", "BindName": "${value.id}"}]}]}}`, pem))
	equal(t, json, hcl)
	equal(t, hcl.Rules[0].BindName, "${value.id}")
}

func TestMistakesInAClosedClustersConfig(t *testing.T) {
	server := `server = true, cert_file = "c", key_file = "k", acl { enabled = true }` + "\n"
	for hcl, want := range map[string]string{
		`cluster_secret_file = "x"`:                                                                            "is for servers only",
		`server = true, cluster_secret_file = "` + canary + `"`:                                                "cannot be read",
		`auto_config { intro_token_file = "eyJ.` + canary + `.c" }`:                                            "must name a file",
		`auto_config { enabled = true }`:                                                                       "needs auto_config.ca_pin or a ca_file",
		`auto_config { ca_pin = "sha256:` + canary + `" }`:                                                     "64 hex digits",
		attesting + "\nserver = true":                                                                          "is for clients",
		attesting + "\nauto_encrypt { tls = true }":                                                            "cannot be combined",
		attesting + "\nnode_name = \"a b\"":                                                                    "only letters, digits",
		`auto_config { authorization { enabled = true } }`:                                                     "is for servers",
		`server = true, auto_config { authorization { enabled = true } }`:                                      "needs the server's own cert_file",
		server + `auto_config { authorization { static { claim_assertions = ["a =="] } } }`:                    "claim_assertions item 1 is invalid",
		server + `auto_config { authorization { enabled = true, static { bound_issuer = "i" } } }`:             "static is invalid",
		server + `acl { auth_method { name = "m", type = "aws" } }`:                                            "Type",
		server + `acl { auth_method { name = "m", type = "kubernetes", config { Hots = "` + canary + `" } } }`: "hots",
		`serf_lan_allowed_cidrs = ["10.0.0.0/33"]`:                                                             "must be a network",
	} {
		_, _, err := Load(parseFlags(t, "-hcl", hcl), testOptions())
		wantError(t, err, want)
	}
	_, _, err := Load(parseFlags(t, "-server"), testOptions(ClusterSecretVariable, canary))
	wantError(t, err, "could be guessed")
}
