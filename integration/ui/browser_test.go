//go:build outside && unix

package ui

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// params are the arguments of a command to a browser.
type params = map[string]any

// window is what each browser's protocol must do with one window.
type window interface {
	// evaluate gives the value of an expression that is a string.
	evaluate(expression string) (string, error)
	navigate(url string)
	reload()
	// write inserts text at the caret, and key presses one of Tab, Enter, Escape, ArrowDown and /.
	write(text string)
	key(name string)
	look(width int, theme string)
	screenshot() []byte
	// another opens a second window of the same browser.
	another() window
}

// browser is one window of a browser of its own.
// The test fails if the page throws, logs an error, breaks its policy or asks anything of another origin.
type browser struct {
	window
	*session
}

// session is the connection to a browser, and what that has told of its pages.
type session struct {
	t       *testing.T
	out     io.Writer
	replies chan message
	lastID  int

	mu sync.Mutex
	// origins are those that the test has gone to, the present one last.
	origins    []string
	complaints []string
	urls       []string
	// blocking holds the blocking queries that are under way.
	blocking map[string]string
}

// message is a reply or an event. Chromium's errors are objects, and Firefox's are strings with a Message.
type message struct {
	ID                    int
	Method, Message       string
	Params, Result, Error json.RawMessage
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBrowser starts Chromium, or Firefox for a subtest of that name or if MUSTER_BROWSER says so.
func newBrowser(t *testing.T, origin string) *browser {
	t.Helper()
	s := &session{t: t, origins: []string{origin}, replies: make(chan message, 16), blocking: map[string]string{}}
	profile, err := os.MkdirTemp("", "muster-ui-")
	must(t, err)
	t.Cleanup(func() {
		_ = os.RemoveAll(profile)
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, c := range s.complaints {
			t.Error(c)
		}
	})
	start := startChromium
	if os.Getenv("MUSTER_BROWSER") == "firefox" || strings.HasSuffix(t.Name(), "/firefox") {
		start = startFirefox
	}
	b := &browser{start(s, profile), s}
	b.look(1200, "light")
	return b
}

// launch starts a program, which quit will ask to end.
func (s *session) launch(cmd *exec.Cmd, quit func()) {
	cmd.SysProcAttr = harness.DieWithParent()
	must(s.t, cmd.Start())
	s.t.Cleanup(func() {
		quit()
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	})
}

// listen sorts messages into replies and events until next fails.
func (s *session) listen(next func() ([]byte, error), observe func(message)) {
	defer close(s.replies)
	for {
		data, err := next()
		var m message
		if err != nil || json.Unmarshal(data, &m) != nil {
			return
		}
		if m.ID != 0 {
			s.replies <- m
			continue
		}
		s.mu.Lock()
		observe(m)
		s.mu.Unlock()
	}
}

func (s *session) complain(m message) {
	s.complaints = append(s.complaints, fmt.Sprintf("%s: %.900s", m.Method, m.Params))
}

func (s *session) hasComplaints() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.complaints) > 0
}

func (s *session) requested(id, url string) {
	known := slices.ContainsFunc(s.origins, func(origin string) bool { return strings.HasPrefix(url, origin+"/") })
	if s.urls = append(s.urls, url); !known && !strings.HasPrefix(url, "data:") {
		s.complaints = append(s.complaints, "a request for "+url)
	}
	if strings.Contains(url, "index=") {
		s.blocking[id] = url
	}
}

// exchange sends a command, which ends with end, and decodes its result into into.
func (s *session) exchange(command params, end string, into any) error {
	s.lastID++
	command["id"] = s.lastID
	data, err := json.Marshal(command)
	must(s.t, err)
	_, err = s.out.Write(append(data, end...))
	must(s.t, err)
	select {
	case m, ok := <-s.replies:
		switch {
		case !ok:
			s.t.Fatal("the browser has exited")
		case m.Error != nil:
			return fmt.Errorf("%s: %s %s", command["method"], m.Error, m.Message)
		case into != nil:
			return json.Unmarshal(m.Result, into)
		}
	case <-time.After(harness.Patience):
		s.t.Fatalf("the browser does not answer %s", command["method"])
	}
	return nil
}

// eval gives an expression's value as text. Each %s in it takes an argument as a JavaScript string.
func (b *browser) eval(expression string, args ...string) (string, error) {
	for _, arg := range args {
		quoted, _ := json.Marshal(arg)
		expression = strings.Replace(expression, "%s", strings.ReplaceAll(string(quoted), "%", `\u0025`), 1)
	}
	return b.evaluate("String(" + expression + ")")
}

// until waits for an expression to be true.
func (b *browser) until(expression string, args ...string) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprintf("%s %q", expression, args), func() error {
		got, err := b.eval(expression, args...)
		if got == "true" {
			return nil
		}
		if b.hasComplaints() {
			b.t.FailNow()
		}
		text, _ := b.eval("document.body.innerText")
		return errors.Join(err, fmt.Errorf("it is %q, and the page says:\n%.2000s", got, text))
	})
}

// open waits until the last page has gone, since the next may have fields of the same names.
func (b *browser) open(path string) {
	b.t.Helper()
	url := b.origins[len(b.origins)-1] + path
	b.until("(location.href === %s || document.querySelector('main > *')?.classList.add('left'), true)", url)
	b.navigate(url)
	b.until("document.querySelector('main > *') && !document.querySelector('main > .left')")
}

func (b *browser) moveTo(n *harness.Node, path string) {
	b.mu.Lock()
	b.origins = append(b.origins, "http://"+n.Addr(8500))
	b.mu.Unlock()
	b.open(path)
}

func (b *browser) see(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until("document.body.innerText.includes(%s)", text)
	}
}

func (b *browser) seeNo(text string) {
	b.t.Helper()
	b.until("!document.body.innerText.includes(%s)", text)
}

// press gives the focus to the visible link or button with this text, and presses Enter.
func (b *browser) press(text string) {
	b.t.Helper()
	b.until(`[...(document.querySelector('dialog[open]') ?? document).querySelectorAll('a, button')]
		.some(e => e.textContent === %s && (e.focus(), document.activeElement === e))`, text)
	b.key("Enter")
}

// fill replaces what a field holds.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.until("(e => (e.focus(), e.select(), !e.readOnly && document.activeElement === e))(document.querySelector(%s))", selector)
	b.write(text)
}

// choose picks an option of a list.
func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.until("(e => (e.value = %s, ['input', 'change'].every(n => e.dispatchEvent(new Event(n))) && e.selectedIndex >= 0))(document.querySelector(%s))", value, selector)
}

// fieldHolds waits until a field is visible with this text.
func (b *browser) fieldHolds(selector, text string) {
	b.t.Helper()
	b.until("(e => e.checkVisibility() && e.value === %s)(document.querySelector(%s))", text, selector)
}

// inView waits until an element lies wholly within the window.
func (b *browser) inView(selector string) {
	b.t.Helper()
	b.until("(r => r.height > 0 && r.top >= 0 && r.bottom <= innerHeight)(document.querySelector(%s).getBoundingClientRect())", selector)
}

func (b *browser) signIn(button, token string) {
	b.t.Helper()
	b.press(button)
	b.fill("#token", token)
	b.key("Enter")
	b.until("!document.querySelector('#login').open")
}

// holds waits until exactly this many blocking queries are under way.
func (b *browser) holds(want int) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprint(want, " blocking queries"), func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.blocking) != want {
			return fmt.Errorf("there are %q", b.blocking)
		}
		return nil
	})
}

// inspect checks that the page fits a phone and that its controls have names, and takes pictures if asked to.
func (b *browser) inspect(name string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll('a, button, input, select, textarea')].every(e => e.ariaLabel || e.labels?.length || e.textContent)`)
	dir := os.Getenv("MUSTER_SCREENSHOTS")
	shoot := func(variant string, width int, theme string) {
		if dir != "" {
			b.look(width, theme)
			must(b.t, os.WriteFile(filepath.Join(dir, name+variant+".png"), b.screenshot(), 0o600))
		}
	}
	shoot("", 1200, "light")
	shoot("-dark", 1200, "dark")
	b.look(390, "light")
	b.until("document.documentElement.scrollWidth <= 390")
	shoot("-narrow", 390, "light")
	shoot("-narrow-dark", 390, "dark")
	b.look(1200, "light")
}

// heightAt is what a phone, or a laptop, leaves to a page.
func heightAt(width int) int {
	if width < 500 {
		return 660
	}
	return 860
}
