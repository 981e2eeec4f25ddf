//go:build outside && unix

package ui

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strings"
)

// chromium is a window that is driven through the DevTools protocol, on a pipe.
type chromium struct {
	*session
	target string
}

func startChromium(s *session, profile string) window {
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars", "--remote-debugging-pipe",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirIn, ourOut, err := os.Pipe()
	must(s.t, err)
	ourIn, theirOut, err := os.Pipe()
	must(s.t, err)
	cmd := exec.Command("chromium", append(args, "about:blank")...)
	cmd.ExtraFiles, s.out = []*os.File{theirIn, theirOut}, ourOut
	// Chromium exits when its pipe closes.
	s.launch(cmd, func() { _ = ourOut.Close() })
	must(s.t, errors.Join(theirIn.Close(), theirOut.Close()))
	c, in := chromium{session: s}, bufio.NewReader(ourIn)
	go func() {
		defer ourIn.Close()
		s.listen(func() ([]byte, error) {
			data, err := in.ReadBytes(0)
			return bytes.TrimSuffix(data, []byte{0}), err
		}, c.observe)
	}()
	return c.another()
}

func (c chromium) observe(m message) {
	var event struct {
		RequestID string
		Request   struct{ URL string }
		Entry     struct{ Source, Level, URL string }
	}
	_ = json.Unmarshal(m.Params, &event)
	switch m.Method {
	case "Runtime.exceptionThrown", "Runtime.consoleAPICalled":
		c.complain(m)
	case "Log.entryAdded":
		// Chromium logs every status above 399, though to the UI a missing key or a denial is an answer.
		if e := event.Entry; (e.Level == "error" || e.Level == "warning") && (e.Source != "network" || !strings.Contains(e.URL, "/v1/")) {
			c.complain(m)
		}
	case "Network.requestWillBeSent":
		c.requested(event.RequestID, event.Request.URL)
	case "Network.loadingFinished", "Network.loadingFailed":
		delete(c.blocking, event.RequestID)
	}
}

func (c chromium) try(method string, p params, into any) error {
	command := params{"method": method, "params": p}
	if c.target != "" {
		command["sessionId"] = c.target
	}
	return c.exchange(command, "\x00", into)
}

func (c chromium) send(method string, p params) { must(c.t, c.try(method, p, nil)) }

func (c chromium) another() window {
	var tab struct{ TargetID, SessionID string }
	c.target = ""
	must(c.t, c.try("Target.createTarget", params{"url": "about:blank", "newWindow": true}, &tab))
	must(c.t, c.try("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab))
	c.target = tab.SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		c.send(domain+".enable", params{})
	}
	c.send("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	return c
}

func (c chromium) evaluate(expression string) (string, error) {
	var reply struct {
		Result struct{ Value, Description string }
	}
	err := c.try("Runtime.evaluate", params{"expression": expression}, &reply)
	if reply.Result.Description != "" {
		err = errors.New(reply.Result.Description)
	}
	return reply.Result.Value, err
}

func (c chromium) navigate(url string) { c.send("Page.navigate", params{"url": url}) }
func (c chromium) reload()             { c.send("Page.reload", params{}) }
func (c chromium) write(text string)   { c.send("Input.insertText", params{"text": text}) }

func (c chromium) key(name string) {
	code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40, "/": 191}[name]
	text := map[string]string{"Enter": "\r", "/": "/"}[name]
	c.send("Input.dispatchKeyEvent", params{"type": "keyDown", "key": name, "windowsVirtualKeyCode": code, "text": text})
	c.send("Input.dispatchKeyEvent", params{"type": "keyUp", "key": name, "windowsVirtualKeyCode": code})
}

func (c chromium) look(width int, theme string) {
	c.send("Emulation.setDeviceMetricsOverride", params{"width": width, "height": heightAt(width), "deviceScaleFactor": 1, "mobile": false})
	c.send("Emulation.setEmulatedMedia", params{"features": []params{
		{"name": "prefers-color-scheme", "value": theme}, {"name": "prefers-reduced-motion", "value": "reduce"},
	}})
}

func (c chromium) screenshot() []byte {
	var shot struct{ Data []byte }
	must(c.t, c.try("Page.captureScreenshot", params{}, &shot))
	return shot.Data
}
