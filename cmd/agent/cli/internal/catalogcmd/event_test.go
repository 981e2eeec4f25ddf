package catalogcmd

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
)

func TestEventCommand(t *testing.T) {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, `{"ID":"`+r.Method+" "+r.URL.RequestURI()+" "+string(body)+`"}`)
	}))
	defer agent.Close()
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"-name a?b -service ^web v2", 0, "Event ID: PUT /v1/event/fire/a%3Fb?node=&service=%5Eweb&tag= v2\n"},
		{"v2", 1, "needs a -name"},
		{"-name a -tag b", 1, "without service filter"},
		{"-name a -node (", 1, "Invalid node filter"},
		{"-name a one two", 1, "too many arguments"},
	} {
		var out strings.Builder
		env := &command.Env{Stdout: &out, Stderr: &out, Getenv: func(string) string { return "" }}
		args := append([]string{"event", "-http-addr", agent.URL}, strings.Fields(tc.args)...)
		if code := command.Dispatch(t.Context(), env, eventCommands(), args); code != tc.code || !strings.Contains(out.String(), tc.want) {
			t.Errorf("event %s: exit %d, %q", tc.args, code, out.String())
		}
	}
}
