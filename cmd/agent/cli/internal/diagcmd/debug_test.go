package diagcmd

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
)

func debugAgainst(ctx context.Context, addr string, args ...string) (code int, stderr string) {
	var out strings.Builder
	env := &command.Env{Stdout: io.Discard, Stderr: &out, Getenv: func(string) string { return "" }}
	code = command.Dispatch(ctx, env, Commands(), append([]string{"debug", "-http-addr=" + addr}, args...))
	return code, out.String()
}

func TestDebugKeepsWhatItHasWhenInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/agent/monitor" {
			return
		}
		// The writes return only once the client has read more than the sockets can hold.
		_, _ = io.WriteString(w, "first line, sent for "+r.Header.Get("X-Consul-Token")+"\n")
		_, _ = io.WriteString(w, strings.Repeat("padding\n", 4<<20))
		interrupt()
		<-r.Context().Done()
	}))
	defer agent.Close()
	dir := filepath.Join(t.TempDir(), "out")
	if code, stderr := debugAgainst(ctx, agent.URL, "-duration=1h", "-capture=logs", "-archive=false", "-token=the-secret", "-output="+dir); code != 0 {
		t.Fatal(stderr)
	}
	for name, want := range map[string]string{"agent.log": "first line, sent for hidden\n", "index.json": `"Interrupted": true`} {
		if got, err := os.ReadFile(filepath.Join(dir, name)); !strings.Contains(string(got), want) {
			t.Errorf("%s: got %.200q, %v", name, got, err)
		}
	}
}

func TestDebugRefusals(t *testing.T) {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "Permission denied", http.StatusForbidden) }))
	defer agent.Close()
	output := "-output=" + filepath.Join(t.TempDir(), "out")
	for _, c := range []struct{ flag, want string }{
		{"-capture=everything", "use one of agent"},
		{"-interval=0s", "at least 100ms"},
		{"-capture=cluster", "nothing could be recorded"},
		{"-capture=agent", "choose another -output"},
	} {
		if code, stderr := debugAgainst(t.Context(), agent.URL, output, c.flag); code == 0 || !strings.Contains(stderr, c.want) {
			t.Errorf("%s: got %d, %q", c.flag, code, stderr)
		}
	}
}
