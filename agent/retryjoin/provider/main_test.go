package provider

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin"
)

const (
	canary = "CANARY+s3cret/=="

	// playVariable makes the test binary act as a source's program.
	playVariable = "PROVIDER_TEST_PLAY"
)

func TestMain(m *testing.M) {
	switch action, detail, _ := strings.Cut(os.Getenv(playVariable), " "); action {
	case "":
		os.Exit(m.Run())
	case "print":
		text, _ := strconv.Unquote(detail)
		fmt.Print(text)
	case "flood":
		for {
			fmt.Print(strings.Repeat("127.0.0.1 ", 1000))
		}
	case "fail":
		fmt.Println("127.0.0.1")
		fmt.Fprintln(os.Stderr, os.Args[1:], strings.Repeat("e", 100_000))
		os.Exit(7)
	case "record":
		_ = os.WriteFile(detail, fmt.Appendf(nil, "%s|%s|%s", strings.Join(os.Args[1:], " "), os.Getenv("OS_PASSWORD"), os.Getenv("OS_INSECURE")), 0o600)
		fmt.Println("127.0.0.1 127.0.0.2:9")
	case "plugin": // prints what the mock at detail says to the input of a Kubernetes plug-in
		os.Args = []string{"", os.Getenv("KUBERNETES_EXEC_INFO")}
		os.Exit(relay(detail))
	case "relay": // prints what the mock at detail says
		os.Exit(relay(detail))
	}
}

func relay(url string) int {
	fmt.Fprintln(os.Stderr, "[DEBUG] starting")
	req, _ := http.NewRequest(http.MethodGet, url, nil)
	req.Header.Set("Authorization", os.Getenv("LINODE_TOKEN")+strings.Join(os.Args[1:], " "))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 1
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		fmt.Fprintln(os.Stderr, resp.Status, string(body), err)
		return 1
	}
	fmt.Print(string(body))
	return 0
}

// play sets what the test binary does when a source runs it, and returns its path.
func play(t *testing.T, action string) string {
	t.Setenv(playVariable, action)
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return self
}

// playDiscover puts the test binary on PATH under the name of go-discover's program.
func playDiscover(t *testing.T, action string) {
	self, dir := play(t, action), t.TempDir()
	t.Setenv("PATH", dir)
	if runtime.GOOS != "windows" {
		if err := os.Symlink(self, filepath.Join(dir, "discover")); err != nil {
			t.Fatal(err)
		}
		return
	}
	program, err := os.ReadFile(self) // links need a privilege there
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "discover.exe"), string(program))
}

func parse(t *testing.T, entry string) *retryjoin.Source {
	t.Helper()
	source, err := retryjoin.NewRegistry(All()...).Parse(entry)
	if err != nil {
		t.Fatalf("%s: %v", entry, err)
	}
	return source
}

// finds checks a look-up's addresses, given as one line, and that each of skipped explains one skip.
func finds(t *testing.T, source *retryjoin.Source, want string, skipped ...string) retryjoin.Found {
	t.Helper()
	found, err := source.Lookup(t.Context(), 8301)
	if got := fmt.Sprint(found.Addrs); err != nil || got != "["+want+"]" || len(found.Skipped) != len(skipped) {
		t.Fatalf("%s: got %s, skipped %v, error %v; want [%s] and %d skipped", source, got, found.Skipped, err, want, len(skipped))
	}
	mentions(t, fmt.Sprint(found.Skipped), skipped...)
	keepsSecrets(t, fmt.Sprint(source, found))
	return found
}

// fails checks a look-up's reason, and that its error or hint has each of the words.
func fails(t *testing.T, source *retryjoin.Source, want retryjoin.Reason, words ...string) (retryjoin.Found, retryjoin.Error) {
	t.Helper()
	found, err := source.Lookup(t.Context(), 8301)
	var failure *retryjoin.Error
	if !errors.As(err, &failure) {
		t.Fatalf("%s: got %v, %v; want %s", source, found, err, want)
	}
	text := failure.Error() + "; " + failure.Hint
	if failure.Reason != want {
		t.Errorf("%s: got %s (%s), want %s", source, failure.Reason, text, want)
	}
	t.Logf("%s: %s", failure.Reason, text)
	mentions(t, text, words...)
	keepsSecrets(t, fmt.Sprint(source, found, text))
	return found, *failure
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

func keepsSecrets(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, "CANARY") {
		t.Errorf("a secret shows in: %s", text)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func tempFile(t *testing.T, text string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "file"), text)
}
