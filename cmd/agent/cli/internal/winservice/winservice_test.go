package winservice

import (
	"flag"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
)

func TestServiceLineKeepsOptionsAndAnchorsPaths(t *testing.T) {
	dir, slash := t.TempDir(), string(filepath.Separator)
	t.Chdir(dir)
	fs := flag.NewFlagSet("install", flag.ContinueOnError)
	line := newServiceLine(fs)
	if err := fs.Parse([]string{"-server", "-config-dir", `my config"`, "-data-dir=data", "-log-file=logs/", "-retry-join", "provider=aws asg=a"}); err != nil {
		t.Fatal(err)
	}
	want := []string{"-server=true", "-config-dir=" + dir + slash + "my config" + slash, "-data-dir=" + dir + slash + "data",
		"-log-file=" + dir + slash + "logs" + slash, "-retry-join=provider=aws asg=a"}
	if !slices.Equal(line.args, want) {
		t.Errorf("got  %q\nwant %q", line.args, want)
	}
}

func TestServiceLineRefusals(t *testing.T) {
	for args, want := range map[string]string{"": "needs a config", "-encrypt=secret": "-encrypt-file", "-config-dir=absent": "absent"} {
		fs := flag.NewFlagSet("install", flag.ContinueOnError)
		line := newServiceLine(fs)
		if err := fs.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		if err := line.check(&command.Env{Stderr: io.Discard}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}

func TestServiceCommandsExplainThemselvesElsewhere(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("here they work")
	}
	for _, c := range Commands() {
		var stderr strings.Builder
		if code := command.Dispatch(t.Context(), &command.Env{Stderr: &stderr}, Commands(), strings.Fields(c.Name)); code != 1 || !strings.Contains(stderr.String(), "systemctl") {
			t.Errorf("%s exited with %d: %s", c.Name, code, &stderr)
		}
	}
}
