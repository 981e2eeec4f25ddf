package securitycmd

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
)

func TestACLCommands(t *testing.T) {
	const (
		id     = "abcd1111-2222-3333-4444-555555555555"
		policy = `{"ID":"` + id + `","Name":"p","Description":"d","Rules":"acl = \"read\""}`
		role   = `{"ID":"` + id + `","Name":"r","Policies":[{"ID":"1","Name":"p"}]}`
		token  = `{"AccessorID":"` + id + `","SecretID":"s","Description":"a\nSecretID: forged","Policies":[{"ID":"1","Name":"p"}],"Roles":[{"ID":"2","Name":"r"}]}`
	)
	for _, tc := range []struct {
		args, object   string
		code           int
		output, writes string
	}{
		{"bootstrap -", token, 0, "SecretID:         s\nDescription:      a SecretID: forged\n", `bootstrap {"BootstrapSecret":"piped"}`},
		{"set-agent-token recovery -", "", 0, `ACL token "recovery" set successfully`, `/v1/agent/token/agent_recovery {"Token":"piped"}`},
		{"policy create -name p -rules -", policy, 0, "Name:         p\nDescription:  d\nDatacenters:  \nRules:\nacl", `"Rules":"piped\n"`},
		{"policy create", policy, 1, "give -name", ""},
		{"policy update -id abcd -name q", policy, 0, "", `"Name":"q","Description":"d","Rules":"acl`},
		{"policy update -name p -no-merge", policy, 0, "", `"Name":"p","Description":"","Hash"`},
		{"policy list", policy, 0, "p:\n   ID:           " + id + "\n   Description:  d\n", ""},
		{"policy delete -name p", policy, 0, `Policy "` + id + `" deleted successfully`, "DELETE /v1/acl/policy/" + id},
		{"policy delete -id ffff", policy, 1, "0 policies have an ID", ""},
		{"role update -name r -policy-name q", role, 0, "Policies:\n   1 - p\n", `"Policies":[{"ID":"1","Name":"p"},{"ID":"","Name":"q"}]`},
		{"role read -name r -format json", role, 0, `"Name": "r"`, ""},
		{"token create", token, 1, "give the token a policy", ""},
		{"token create -node-identity n1", token, 1, "needs its datacenter", ""},
		{"token create -service-identity web:dc1,dc2", token, 0, "", `{"ServiceName":"web","Datacenters":["dc1","dc2"]}`},
		{"token create -templated-policy builtin/node -var name:n1", token, 0, "", `"TemplateVariables":{"name":"n1"}`},
		{"token create -role-name r -expires-ttl 1h", token, 0, "", `"ExpirationTTL":"1h0m0s"`},
		{"token update -id abcd -policy-name q", token, 0, "", `"Policies":[{"ID":"","Name":"q"}],"Roles":[{"ID":"2"`},
		{"token update -accessor-id abcd -append-policy-name q", token, 0, "", `"Policies":[{"ID":"1","Name":"p"},{"ID":"","Name":"q"}]`},
		{"token clone -id anonymous", token, 0, "", "/v1/acl/token/00000000-0000-0000-0000-000000000002/clone"},
		{"token read -self", token, 0, "Roles:\n   2 - r\n", ""},
	} {
		var out, writes strings.Builder
		agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reply := tc.object
			if body, _ := io.ReadAll(r.Body); r.Method != http.MethodGet {
				writes.WriteString(r.Method + " " + r.URL.Path + " " + string(body))
			} else if strings.HasSuffix(r.URL.Path, "s") {
				reply = "[" + reply + "]"
			}
			_, _ = io.WriteString(w, reply)
		}))
		env := &command.Env{Stdin: strings.NewReader("\uFEFFpiped\r\n"), Stdout: &out, Stderr: &out, Getenv: func(name string) string {
			return map[string]string{"CONSUL_HTTP_ADDR": agent.URL}[name]
		}}
		code := command.Dispatch(t.Context(), env, aclCommands(), strings.Fields("acl "+tc.args))
		agent.Close()
		if code != tc.code || !strings.Contains(out.String(), tc.output) || !strings.Contains(writes.String(), tc.writes) || (tc.writes == "") != (writes.Len() == 0) {
			t.Errorf("%s: exit %d, sent %s\n%s", tc.args, code, &writes, &out)
		}
	}
}
