//go:build outside

package deploy

import (
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// No container engine is needed: the test follows the Dockerfile's instructions itself, and uses chroot.
func TestDockerfileMakesARootThatRunsWithoutPrivileges(t *testing.T) {
	t.Parallel()
	src, out, root := t.TempDir(), t.TempDir(), t.TempDir()
	must(t, os.Chmod(root, 0o755))
	for line := range strings.SplitSeq(repoFile(t, ".dockerignore"), "\n") {
		if kept, ok := strings.CutPrefix(line, "!"); ok {
			run(t, harness.Root(t), nil, "cp", "-r", kept, src)
		}
	}
	var user string
	var env, entrypoint []string
	for line := range strings.SplitSeq(strings.ReplaceAll(repoFile(t, "Dockerfile"), "\\\n", ""), "\n") {
		instruction, rest, _ := strings.Cut(strings.ReplaceAll(line, "/out/", out+"/"), " ")
		words := strings.Fields(rest)
		switch {
		case instruction == "RUN" && rest != "go mod download":
			run(t, src, []string{"TARGETARCH=" + runtime.GOARCH}, "sh", "-ec", "umask 022; "+rest)
		case instruction == "COPY" && strings.Contains(rest, out):
			from, to := words[len(words)-2], words[len(words)-1]
			if owner, ok := strings.CutPrefix(words[1], "--chown="); ok {
				run(t, from, nil, "chown", "-R", owner, ".")
			}
			run(t, from, nil, "sh", "-c", `cp -a ./* "$0"`, root+to)
		case instruction == "USER":
			user = rest
		case instruction == "ENV":
			env = words
		case instruction == "ENTRYPOINT":
			must(t, json.Unmarshal([]byte(rest), &entrypoint))
		}
	}
	if task := container(parseStack(t, repoFile(t, ecsStack)).at("Resources/ServerTask/Properties")); user != task.at("User").Value || strings.HasPrefix(user, "0") {
		t.Fatalf("the image's user is %q, and the ECS task's %q", user, task.at("User").Value)
	}
	const enter = `chroot=$(PATH=$PATH:/usr/sbin:/sbin command -v chroot); exec env -i $1 "$chroot" --userspec="$2" $3`
	inside := func(until string, argv ...string) {
		t.Helper()
		runsUntil(t, isolated(t, enter, strings.Join(env, " "), user, root+" "+strings.Join(argv, " ")), until)
	}
	inside("Muster agent running", slices.Concat(entrypoint, []string{"agent", "-server", "-bootstrap", "-bind=127.0.0.1", "-config-dir=/etc/muster.d"})...)
	if files, err := os.ReadDir(root + "/var/lib/muster"); len(files) == 0 {
		t.Errorf("the data directory is empty (%v)", err)
	}
	inside("The cluster is up", "consul", "demo", "-pause=10ms")
}
