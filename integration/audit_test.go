package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// auditTrail returns the text of the audit log's files, and a line for each request that has ended.
func auditTrail(t *testing.T, dir string) (text string, ended []string) {
	files, _ := filepath.Glob(filepath.Join(dir, "audit-*.json"))
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		text += string(data)
	}
	started := map[string]bool{}
	for line := range strings.Lines(text) {
		var e struct {
			Payload struct {
				ID, Stage, Outcome string
				Auth               struct{ Description, Error string }
				Request            struct{ Operation, Endpoint string }
				Response           struct{ Status string }
				Targets            []struct{ Verb, Kind, Name string }
			}
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		switch p := e.Payload; {
		case p.Stage == "OperationStart":
			started[p.ID] = true
		case !started[p.ID]:
			t.Errorf("no start for %s", line)
		default:
			ended = append(ended, fmt.Sprint(p.Auth.Description, p.Auth.Error, ": ", p.Request.Operation, " ", p.Request.Endpoint, " ", p.Response.Status, " ", p.Outcome, " ", p.Targets))
		}
	}
	return text, ended
}

func TestTheAuditLogSaysWhoChangedAKey(t *testing.T) {
	t.Parallel()
	const root, secret, canary = "ca9a4100-0000-4000-8000-000000000001", "ca9a4100-0000-4000-8000-000000000002", "ca9a4100"
	acls := `acl { enabled = true, default_policy = "deny", tokens { initial_management = "` + root + `", agent = "` + root + `" } }`
	c, dir := harness.New(t), t.TempDir()
	server := c.Server("s1", 1, acls)
	n := c.Client("c1", []*harness.Node{server}, acls, fmt.Sprintf(`log_level = "debug"
		http_config { block_endpoints = ["/v1/event"] }
		audit { enabled = true, include_reads = false, sink "main" { path = %q, rotate_bytes = 4096 } }`, filepath.Join(dir, "audit.json")))
	harness.StartReady(server, n)
	server.Token = root
	server.Put("ready", "")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	n.Token = root
	_, _, err := n.API().ACL().PolicyCreate(&api.ACLPolicy{Name: "app", Rules: `key_prefix "app/" { policy = "write" } acl = "write" service "web" { policy = "write" }`}, nil)
	must(err)
	token, _, err := n.API().ACL().TokenCreate(&api.ACLToken{SecretID: secret, Description: "deployer", Policies: []*api.ACLLink{{Name: "app"}}}, nil)
	must(err)

	n.Token = secret
	value := base64.StdEncoding.EncodeToString([]byte(canary + "-value"))
	n.HTTP("PUT", "/v1/kv/app/db?token="+secret, canary+"-value")
	n.HTTP("GET", "/v1/kv/app/db", "")
	n.HTTP("PUT", "/v1/kv/app/db?cas=1", canary)
	n.HTTP("PUT", "/v1/kv/other", canary)
	n.HTTP("PUT", "/v1/txn", `[{"KV":{"Verb":"set","Key":"app/a","Value":"`+value+`"}},{"KV":{"Verb":"delete-tree","Key":"app/b/"}}]`)
	n.HTTP("PUT", "/v1/txn", `[{"KV":{"Verb":"check-not-exists","Key":"app/a"}},{"KV":{"Verb":"delete","Key":"app/db"}}]`)
	n.HTTP("PUT", "/v1/agent/service/register", `{"Name":"web","Meta":{"password":"`+canary+`"}}`)
	n.HTTP("PUT", "/v1/agent/join/provider=aws%20secret_access_key="+canary, "")
	n.HTTP("PUT", "/v1/event/fire/deploy", canary)
	n.HTTP("GET", "/v1/snapshot", "")
	n.HTTP("DELETE", "/v1/acl/token/"+secret, "")
	n.HTTP("DELETE", "/v1/acl/token/"+token.AccessorID, "")
	n.Token = canary + "-unknown"
	n.HTTP("DELETE", "/v1/kv/app/db", "")
	n.Token = ""
	n.HTTP("DELETE", "/v1/kv/app/?recurse", "")

	want := []string{
		"deployer: PUT /v1/kv/app/db 200 success [{set key app/db}]",
		"deployer: PUT /v1/kv/app/db 200 not_applied [{cas key app/db}]",
		"deployer: PUT /v1/kv/other 403 denied [{set key other}]",
		"deployer: PUT /v1/txn 200 success [{set key app/a} {delete-tree key app/b/}]",
		"deployer: PUT /v1/txn 409 not_applied [{check-not-exists key app/a} {delete key app/db}]",
		"deployer: PUT /v1/agent/service/register 200 success [{set service web}]",
		"deployer: PUT /v1/agent/join/<hidden> 403 denied []",
		"not checked: PUT /v1/event/fire/deploy 403 denied []",
		"deployer: GET /v1/snapshot 200 success []",
		"deployer: DELETE /v1/acl/token/<hidden> 400 failed []",
		"deployer: DELETE /v1/acl/token/<hidden> 200 success [{delete token " + token.AccessorID + "}]",
		"unknown token: DELETE /v1/kv/app/db 403 denied [{delete key app/db}]",
		"Anonymous Token: DELETE /v1/kv/app/ 403 denied [{delete-tree key app/}]",
	}
	const setup = 2
	// A request's last event may follow its reply.
	harness.Eventually(t, "every event", func() error {
		var text string
		files, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, file := range files {
			data, _ := os.ReadFile(file)
			text += string(data)
		}
		return harness.Expect(strings.Count(text, "OperationComplete") >= setup+len(want) && strings.HasSuffix(text, "\n") && len(files) > 1, "%d files hold %s", len(files), text)
	})
	text, ended := auditTrail(t, dir)
	if got := slices.Sorted(slices.Values(ended[setup:])); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the trail is:\n%s", strings.Join(ended, "\n"))
	}
	harness.Contains(t, text, `"accessor_id":"`+token.AccessorID+`"`, `"remote_addr":"127.`, `"query_params":{"cas":"1"}`, `"kind":"policy","name":"app"`)
	harness.Contains(t, n.Log(), "request finished: method=GET url=/v1/kv/app/db from=127.", "request failed: method=PUT url=/v1/kv/other from=127.")
	for _, leak := range []string{canary, value} {
		if all := text + n.Log(); strings.Contains(all, leak) {
			t.Errorf("a secret has leaked: %.300s", all[max(0, strings.Index(all, leak)-200):])
		}
	}
}
