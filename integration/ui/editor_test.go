//go:build outside && unix

package ui

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/muster/integration/harness"
)

func TestEditorTellsWhatBecameOfAWrite(t *testing.T) {
	t.Parallel()
	n := single(t, "limits { kv_max_value_size = 1024 }")
	n.Put("k?flags=42", "first")
	b, mux := visitThroughProxy(t, n)
	// deaf fails the page's watch, as it stays failed for a while after a restart. mute loses the answer to a write, which lands later.
	var deaf, mute atomic.Bool
	fail, late := make(chan struct{}), make(chan *http.Request, 1)
	mux.HandleFunc("/v1/kv/", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case deaf.Load() && (r.URL.Query().Has("index") || r.URL.Query().Has("stale")):
			w.WriteHeader(http.StatusBadGateway)
		case r.Method == http.MethodPut && mute.Swap(false):
			late <- httptest.NewRequest(r.Method, r.URL.String(), strings.NewReader("late"))
			select {
			case <-fail:
			case <-t.Context().Done():
			}
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			forwardTo(n).ServeHTTP(w, r)
		}
	})
	save := func(text string) {
		t.Helper()
		b.fill("#value", text)
		b.press("Save")
		b.see("Saved")
		if got := n.Value("k"); got != text {
			t.Fatalf("the page says Saved, and the key holds %q", got)
		}
	}
	b.open("/ui/#/kv?key=k")
	b.fieldHolds("#value", "first")
	b.look(390, "light")
	save("mine")
	b.inView(".foot .note")
	b.inspect("saved")
	n.Put("k?flags=42", "theirs")
	b.see("changed elsewhere")
	b.seeNo("Saved")

	b.fill("#value", "precious")
	b.press("Revert")
	b.fieldHolds("#value", "theirs")
	b.press("Undo")
	b.fieldHolds("#value", "precious")
	n.CLI("kv", "delete", "k")
	b.press("Create it again")
	b.see("Saved")
	harness.Contains(t, n.HTTP("GET", "/v1/kv/k", "").Body, `"Flags":42`)
	n.CLI("kv", "delete", "k")
	b.see("deleted elsewhere")
	b.seeNo("Saved")

	n.Put("k", "again")
	b.fieldHolds("#value", "again")
	b.fill("#value", strings.Repeat("x", 1030))
	b.press("Save")
	b.see("6 bytes over the limit of 1 KiB", "kv_max_value_size")

	b.fill("#value", "draft")
	deaf.Store(true)
	n.Kill()
	b.see("The agent is not answering")
	b.press("Nodes")
	b.see("Unsaved:")
	b.inspect("drafts")
	b.press("k")
	b.fieldHolds("#value", "draft")
	harness.StartReady(n)
	b.see("At risk")
	save("once")
	save("twice")
	deaf.Store(false)

	// A write that is held back cannot be sent again, so it must wait until the page knows the last one's index.
	muteNext := func() {
		t.Helper()
		b.seeNo("…")
		mute.Store(true)
	}
	landLate := func(button, pending string) {
		t.Helper()
		muteNext()
		b.fill("#value", "late")
		b.press(button)
		b.see(pending)
		request := <-late
		fail <- struct{}{}
		b.see("was not confirmed")
		forwardTo(n).ServeHTTP(httptest.NewRecorder(), request)
		b.seeNo("was not confirmed")
	}
	landLate("Save", "Saving…")
	b.see("Saved")

	// Once the watch has shown a save, the next need not wait for its answer.
	save("early")
	muteNext()
	b.fill("#value", "late")
	b.press("Save")
	forwardTo(n).ServeHTTP(httptest.NewRecorder(), <-late)
	b.see("Saved")
	save("next")
	fail <- struct{}{}
	b.open("/ui/#/kv?new=1")
	b.fill("#name", "fresh")
	landLate("Create", "Creating…")
	b.see("Modify index")
	b.seeNo("Unsaved")

	n.Put("folder/", "its own value")
	b.open("/ui/#/kv?folder=folder/")
	b.press("folder/ (the folder’s own key)")
	b.fieldHolds("#value", "its own value")
}

// hold runs a command under "agent lock", and returns a function that waits for it to be stopped.
func hold(t *testing.T, n *harness.Node, args ...string) (stopped func()) {
	cmd := exec.Command(harness.Binary(t), append(append([]string{"lock"}, args...), "sleep", "600")...)
	cmd.Env, cmd.SysProcAttr = harness.Environ(t.TempDir(), "CONSUL_HTTP_ADDR="+n.Addr(8500)), harness.DieWithParent()
	must(t, cmd.Start())
	var ended atomic.Bool
	go func() {
		_ = cmd.Wait()
		ended.Store(true)
	}()
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	return func() {
		t.Helper()
		harness.Eventually(t, "the holder to stop", func() error { return harness.Expect(ended.Load(), "it still runs") })
	}
}

func TestLocksAreMarkedAndAskedAbout(t *testing.T) {
	t.Parallel()
	n := single(t)
	b := visit(t, n, "/ui/#/nodes")
	b.see("1 passing")
	backup, pool := hold(t, n, "-name=backup", "jobs/backup"), hold(t, n, "-name=worker", "-n=2", "jobs/pool")
	b.press("Key/Value")
	b.see("2 locks")
	b.press("jobs/")
	b.press("backup/")
	b.see("locked")
	b.inspect("locked")
	b.press(".lock")
	b.see("“backup” on s1")
	b.fill("#value", "note")
	b.press("Save")
	b.see("Save over a lock?", "is held by “backup” on s1")
	b.key("Enter")
	b.seeNo("Save over a lock?")
	if got := n.Value("jobs/backup/.lock"); got != "" {
		t.Errorf("Cancel wrote %q", got)
	}
	b.press("Save")
	b.press("Save anyway")
	b.see("Saved", "“backup” on s1")
	b.press("Delete")
	b.see("break its lock", "is stopped")
	b.key("Escape")
	b.open("/ui/#/kv?key=jobs/pool/.lock")
	b.press("Delete")
	b.see("break its lock", "“worker” on s1")
	b.key("Escape")

	b.press("Locks")
	b.see("2 sessions", "jobs/backup/.lock", "renewed every 15s")
	b.inspect("locks")
	b.fill(".search", "backup")
	b.press("End")
	b.see("will be released, and cannot be locked again for 15 s")
	b.press("End session")
	b.see("The session has ended")
	b.until("document.activeElement !== document.body")
	backup()

	b.open("/ui/#/kv?folder=jobs/")
	b.press("Delete folder")
	b.see("break 1 lock", "“worker” on s1")
	late := hold(t, n, "-name=latecomer", "jobs/late")
	b.until("document.querySelectorAll('tbody .badge').length === 2")
	b.press("Delete folder")
	b.see("break 2 locks", "“latecomer” on s1")
	b.inspect("break-locks")
	b.press("Delete folder")
	b.see("There are no keys here")
	pool()
	late()
}
