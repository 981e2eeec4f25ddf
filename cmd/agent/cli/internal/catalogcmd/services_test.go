package catalogcmd

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
)

// servicesRun runs a command against an agent that gives one reply to every read.
func servicesRun(t *testing.T, reply string, args ...string) (code int, output string, writes []string) {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet:
			body, _ := io.ReadAll(r.Body)
			writes = append(writes, strings.TrimSpace(r.URL.RequestURI()+" "+string(body)))
		case reply == "":
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = io.WriteString(w, reply)
		}
	}))
	var out strings.Builder
	env := &command.Env{Stdout: &out, Stderr: &out, Getenv: func(name string) string {
		return map[string]string{"CONSUL_HTTP_ADDR": agent.URL}[name]
	}}
	code = command.Dispatch(t.Context(), env, slices.Concat(servicesCommands(), maintCommands(), watchCommands()), args)
	agent.Close()
	return code, out.String(), writes
}

func TestServicesMaintAndWatch(t *testing.T) {
	file := filepath.Join(t.TempDir(), "web.hcl")
	if err := os.WriteFile(file, []byte(`service { name = "web" id = "w/1" check { ttl = "5s" } }`), 0o600); err != nil {
		t.Fatal(err)
	}
	maintenance, _ := json.Marshal(map[string]map[string]string{
		"_node_maintenance": {"Node": "n1", "Notes": "move"}, "_service_maintenance:web": {"ServiceID": "web", "Notes": "deploy"}, "other": {},
	})
	for _, tc := range []struct {
		args, reply   string
		code          int
		output, write string
	}{
		{args: "services register FILE", output: "Registered service: web\n",
			write: `/v1/agent/service/register {"ID":"w/1","Name":"web","Checks":[{"TTL":"5s"}]}`},
		{args: "services register -name db -port 5 -tag a -meta k=v=w -tagged-address wan=[::1]:6", output: "Registered service: db\n",
			write: `/v1/agent/service/register {"Name":"db","Tags":["a"],"TaggedAddresses":{"wan":{"Address":"::1","Port":6}},"Meta":{"k":"v=w"},"Port":5}`},
		{args: "services register -port 5 FILE", code: 1, output: "either files"},
		{args: "services register", code: 1, output: "either files"},
		{args: "services deregister FILE", reply: "{}", output: "Deregistered service: w/1\n", write: "/v1/agent/service/deregister/w/1"},
		{args: "services deregister -id a?b", output: `no service with the ID "a?b"`, write: "/v1/agent/service/deregister/a%3Fb"},
		{args: "maint", reply: string(maintenance), output: "Node:\n  Name:   n1\n  Reason: move\n\nService:\n  ID:     web\n  Reason: deploy\n\n"},
		{args: "maint -enable -service web -reason a&b", output: `Service maintenance is now enabled for "web"`,
			write: "/v1/agent/service/maintenance/web?enable=true&reason=a%26b"},
		{args: "maint -disable", output: "Node maintenance is now disabled", write: "/v1/agent/maintenance?enable=false&reason="},
		{args: "maint -service web", code: 1, output: "needs -enable or -disable"},
		{args: "watch -type key -key k", output: "null\n"},
		{args: "watch -type key -key k", reply: `[{"Key":"k"}]`, output: "{\n    \"Key\": \"k\"\n}\n"},
		{args: "watch -type key", code: 1, output: "needs a key"},
		{args: "watch -type nodes echo", code: 1, output: "404"},
		{args: "watch -type service -service web -passingonly true echo ran && exit 3", reply: "[]", code: 1, output: "exit status 3"},
	} {
		args := strings.Fields(tc.args)
		if i := slices.Index(args, "FILE"); i >= 0 {
			args[i] = file
		}
		code, output, writes := servicesRun(t, tc.reply, args...)
		if code != tc.code || !strings.Contains(output, tc.output) || strings.Join(writes, "\n") != tc.write {
			t.Errorf("%s: exit %d, output %q, writes %q", tc.args, code, output, writes)
		}
	}
}
