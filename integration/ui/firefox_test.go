//go:build outside && unix

package ui

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/net/websocket"

	"example.com/muster/integration/harness"
)

// firefox is a window that is driven through WebDriver BiDi.
type firefox struct {
	*session
	context string
}

const firefoxSettings = `user_pref("network.dns.disabled", true);
user_pref("network.manage-offline-status", false);
user_pref("ui.prefersReducedMotion", 1);
user_pref("dom.ipc.processPrelaunch.enabled", false);
`

// firefoxOrigin is what the test calls itself, since the library must send an origin.
const firefoxOrigin = "http://127.0.0.1"

func startFirefox(s *session, profile string) window {
	harness.WriteFile(s.t, filepath.Join(profile, "user.js"), firefoxSettings)
	cmd := exec.Command("firefox-esr", "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0",
		"--remote-allow-origins", firefoxOrigin, "about:blank")
	cmd.Env = harness.Environ(profile, "MOZ_CRASHREPORTER_DISABLE=1")
	s.launch(cmd, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
	var server struct {
		Port int `json:"ws_port"`
	}
	harness.Eventually(s.t, "Firefox's port", func() error {
		data, err := os.ReadFile(filepath.Join(profile, "WebDriverBiDiServer.json"))
		return errors.Join(err, json.Unmarshal(data, &server))
	})
	address := fmt.Sprint("127.0.0.1:", server.Port)
	conn, err := websocket.Dial("ws://"+address+"/session", "", firefoxOrigin)
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	f := firefox{session: s}
	s.out = conn
	go s.listen(func() (data []byte, err error) {
		err = websocket.Message.Receive(conn, &data)
		return data, err
	}, f.observe)
	f.send("session.new", params{"capabilities": params{}})
	f.send("session.subscribe", params{"events": []string{"log.entryAdded", "network.beforeRequestSent", "network.responseCompleted", "network.fetchError"}})
	return f.another()
}

func (f firefox) observe(m message) {
	var event struct {
		Context string
		Request struct{ Request, URL string }
	}
	_ = json.Unmarshal(m.Params, &event)
	switch m.Method {
	case "log.entryAdded":
		f.complain(m)
	case "network.beforeRequestSent":
		// The browser's own requests belong to no page.
		if event.Context != "" {
			f.requested(event.Request.Request, event.Request.URL)
		}
	case "network.responseCompleted", "network.fetchError":
		delete(f.blocking, event.Request.Request)
	}
}

func (f firefox) try(method string, p params, into any) error {
	return f.exchange(params{"method": method, "params": p}, "", into)
}

func (f firefox) send(method string, p params) { must(f.t, f.try(method, p, nil)) }

func (f firefox) another() window {
	var made struct{ Context string }
	must(f.t, f.try("browsingContext.create", params{"type": "window"}, &made))
	f.context = made.Context
	// A click takes the focus from the address bar.
	f.send("input.performActions", params{"context": f.context, "actions": []params{{"type": "pointer", "id": "mouse", "actions": []params{
		{"type": "pointerMove", "x": 1, "y": 1}, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0},
	}}}})
	return f
}

func (f firefox) evaluate(expression string) (string, error) {
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails struct{ Text string }
	}
	err := f.try("script.evaluate", params{"expression": expression, "target": params{"context": f.context}, "awaitPromise": false}, &reply)
	if reply.ExceptionDetails.Text != "" {
		err = errors.New(reply.ExceptionDetails.Text)
	}
	return reply.Result.Value, err
}

func (f firefox) navigate(url string) {
	f.send("browsingContext.navigate", params{"context": f.context, "url": url, "wait": "complete"})
}

func (f firefox) reload() {
	f.send("browsingContext.reload", params{"context": f.context, "wait": "complete"})
}

func (f firefox) write(text string) {
	quoted, _ := json.Marshal(text)
	_, err := f.evaluate(fmt.Sprintf("String(document.execCommand('insertText', false, %s))", quoted))
	must(f.t, err)
}

func (f firefox) key(name string) {
	value := cmp.Or(map[string]string{"Tab": "\ue004", "Enter": "\ue006", "Escape": "\ue00c", "ArrowDown": "\ue015"}[name], name)
	f.send("input.performActions", params{"context": f.context, "actions": []params{
		{"type": "key", "id": "keyboard", "actions": []params{{"type": "keyDown", "value": value}, {"type": "keyUp", "value": value}}},
	}})
}

// The protocol cannot change the system's theme, so the page's is set.
func (f firefox) look(width int, theme string) {
	f.send("browsingContext.setViewport", params{"context": f.context, "viewport": params{"width": width, "height": heightAt(width)}})
	_, err := f.evaluate(fmt.Sprintf("document.documentElement.dataset.theme = %q", theme))
	must(f.t, err)
}

func (f firefox) screenshot() []byte {
	var shot struct{ Data []byte }
	must(f.t, f.try("browsingContext.captureScreenshot", params{"context": f.context}, &shot))
	return shot.Data
}
