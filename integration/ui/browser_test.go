//go:build outside && unix

package ui

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// params are the arguments of a DevTools command.
type params = map[string]any

type message struct {
	ID             int
	Method         string
	Params, Result json.RawMessage
	Error          *struct{ Message string }
}

// browser is one tab of a Chromium of its own, driven through the DevTools protocol on a pipe.
// The test fails if the page throws, logs an error, breaks its policy or asks anything of another origin.
type browser struct {
	t       *testing.T
	origin  string
	session string
	pipe    *os.File
	replies chan message
	lastID  int

	mu         sync.Mutex
	complaints []string
	urls       []string
	// blocking holds the blocking queries that are under way.
	blocking map[string]string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBrowser(t *testing.T, origin string) *browser {
	t.Helper()
	profile, err := os.MkdirTemp("", "muster-ui-")
	must(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars", "--remote-debugging-pipe",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirIn, ourOut, err := os.Pipe()
	must(t, err)
	ourIn, theirOut, err := os.Pipe()
	must(t, err)
	cmd := exec.Command("chromium", append(args, "about:blank")...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirIn, theirOut}, harness.DieWithParent()
	must(t, errors.Join(cmd.Start(), theirIn.Close(), theirOut.Close()))
	b := &browser{t: t, origin: origin, pipe: ourOut, replies: make(chan message, 16), blocking: map[string]string{}}
	go b.listen(ourIn)
	t.Cleanup(func() {
		// Chromium exits when its pipe closes.
		_ = ourOut.Close()
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		_ = os.RemoveAll(profile)
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, c := range b.complaints {
			t.Error(c)
		}
	})
	var tab struct{ TargetID, SessionID string }
	must(t, json.Unmarshal(b.send("Target.createTarget", params{"url": "about:blank"}), &tab))
	must(t, json.Unmarshal(b.send("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}), &tab))
	b.session = tab.SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.send(domain+".enable", params{})
	}
	b.send("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	b.look(1200, "light")
	return b
}

func (b *browser) listen(pipe *os.File) {
	defer pipe.Close()
	defer close(b.replies)
	for in := bufio.NewReader(pipe); ; {
		data, err := in.ReadBytes(0)
		var m message
		if err != nil || json.Unmarshal(data[:len(data)-1], &m) != nil {
			return
		}
		if m.ID != 0 {
			b.replies <- m
		} else {
			b.observe(m)
		}
	}
}

func (b *browser) observe(m message) {
	var event struct {
		RequestID string
		Request   struct{ URL string }
		Entry     struct{ Source, Level, URL string }
	}
	_ = json.Unmarshal(m.Params, &event)
	b.mu.Lock()
	defer b.mu.Unlock()
	bad := false
	switch m.Method {
	case "Runtime.exceptionThrown", "Runtime.consoleAPICalled":
		bad = true
	case "Log.entryAdded":
		// Chromium logs every status above 399, though to the UI a missing key or a denial is an answer.
		e := event.Entry
		bad = (e.Level == "error" || e.Level == "warning") && (e.Source != "network" || !strings.Contains(e.URL, "/v1/"))
	case "Network.requestWillBeSent":
		url := event.Request.URL
		b.urls, bad = append(b.urls, url), !strings.HasPrefix(url, b.origin+"/") && !strings.HasPrefix(url, "data:")
		if strings.Contains(url, "index=") {
			b.blocking[event.RequestID] = url
		}
	case "Network.loadingFinished", "Network.loadingFailed":
		delete(b.blocking, event.RequestID)
	}
	if bad {
		b.complaints = append(b.complaints, fmt.Sprintf("%s: %.900s", m.Method, m.Params))
	}
}

func (b *browser) try(method string, p params) (json.RawMessage, error) {
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	data, err := json.Marshal(command)
	must(b.t, err)
	_, err = b.pipe.Write(append(data, 0))
	must(b.t, err)
	select {
	case m, ok := <-b.replies:
		if !ok {
			b.t.Fatal("Chromium has exited")
		}
		if m.Error != nil {
			return nil, fmt.Errorf("%s: %s", method, m.Error.Message)
		}
		return m.Result, nil
	case <-time.After(harness.Patience):
		b.t.Fatalf("Chromium does not answer %s", method)
		return nil, nil
	}
}

func (b *browser) send(method string, p params) json.RawMessage {
	b.t.Helper()
	result, err := b.try(method, p)
	must(b.t, err)
	return result
}

// eval gives an expression's value as text. Each %s in it takes an argument as a JavaScript string.
func (b *browser) eval(expression string, args ...string) (string, error) {
	for _, arg := range args {
		quoted, _ := json.Marshal(arg)
		expression = strings.Replace(expression, "%s", strings.ReplaceAll(string(quoted), "%", `\u0025`), 1)
	}
	data, err := b.try("Runtime.evaluate", params{"expression": "String(" + expression + ")"})
	if err != nil {
		return "", err
	}
	var reply struct {
		Result struct{ Value, Description string }
	}
	must(b.t, json.Unmarshal(data, &reply))
	if reply.Result.Description != "" {
		return "", errors.New(reply.Result.Description)
	}
	return reply.Result.Value, nil
}

// until waits for an expression to be true.
func (b *browser) until(expression string, args ...string) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprintf("%s %q", expression, args), func() error {
		got, err := b.eval(expression, args...)
		if got == "true" {
			return nil
		}
		text, _ := b.eval("document.body.innerText")
		return errors.Join(err, fmt.Errorf("it is %q, and the page says:\n%.2000s", got, text))
	})
}

func (b *browser) open(path string) { b.send("Page.navigate", params{"url": b.origin + path}) }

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
	b.until("(e => (e.focus(), e.select(), document.activeElement === e))(document.querySelector(%s))", selector)
	b.write(text)
}

func (b *browser) write(text string) { b.send("Input.insertText", params{"text": text}) }

func (b *browser) key(name string) {
	code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40, "/": 191}[name]
	text := map[string]string{"Enter": "\r", "/": "/"}[name]
	b.send("Input.dispatchKeyEvent", params{"type": "keyDown", "key": name, "windowsVirtualKeyCode": code, "text": text})
	b.send("Input.dispatchKeyEvent", params{"type": "keyUp", "key": name, "windowsVirtualKeyCode": code})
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

func (b *browser) look(width int, theme string) {
	b.send("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false})
	b.send("Emulation.setEmulatedMedia", params{"features": []params{
		{"name": "prefers-color-scheme", "value": theme}, {"name": "prefers-reduced-motion", "value": "reduce"},
	}})
}

// inspect checks that the page fits a phone and that its controls have names, and takes pictures if asked to.
func (b *browser) inspect(name string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll('a, button, input, select, textarea')].every(e => e.ariaLabel || e.labels?.length || e.textContent)`)
	shoot := func(variant string) {
		if dir := os.Getenv("MUSTER_SCREENSHOTS"); dir != "" {
			var shot struct{ Data []byte }
			must(b.t, json.Unmarshal(b.send("Page.captureScreenshot", params{}), &shot))
			must(b.t, os.WriteFile(filepath.Join(dir, name+variant+".png"), shot.Data, 0o600))
		}
	}
	shoot("")
	b.look(1200, "dark")
	shoot("-dark")
	b.look(390, "light")
	b.until("document.documentElement.scrollWidth <= 390")
	shoot("-narrow")
	b.look(1200, "light")
}
