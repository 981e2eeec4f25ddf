// Package pprofapi serves Go's profiles at /debug/pprof/. It stands in for net/http/pprof, whose mere
// import publishes the command line, secrets and all, on the default mux of any program that embeds the agent.
package pprofapi

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strings"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/notify"
)

const maxSeconds = 600

// Routes returns the profile routes. When they are not enabled, they say how to turn them on.
func Routes(enabled bool) []httpapi.Route {
	handle := serve
	if !enabled {
		handle = func(*httpapi.Call) error {
			return httpapi.Errorf(http.StatusNotFound, "profiles are off; to turn them on, restart the agent with enable_debug = true")
		}
	}
	return []httpapi.Route{{Method: http.MethodGet, Path: "/debug/pprof/*", Access: httpapi.Needs(acl.Read(acl.Operator, "")), Handle: handle}}
}

func serve(c *httpapi.Call) error {
	switch c.Rest {
	case "":
		return index(c)
	case "profile":
		return record(c, 30, pprof.StartCPUProfile, pprof.StopCPUProfile)
	case "trace":
		return record(c, 1, trace.Start, trace.Stop)
	}
	profile := pprof.Lookup(c.Rest)
	if profile == nil {
		return httpapi.Errorf(http.StatusNotFound, "there is no profile %.40q; /debug/pprof/ lists them", c.Rest)
	}
	debug, err := c.Uint("debug")
	if err != nil {
		return err
	}
	if c.Query.Has("seconds") {
		return httpapi.BadRequest("only profile and trace take seconds; fetch this one twice, and compare with 'go tool pprof -base'")
	}
	if c.Flag("gc") {
		runtime.GC()
	}
	setType(c, debug > 0)
	// A failed write means that the client has gone.
	_ = profile.WriteTo(c.Writer, int(min(debug, 2)))
	return nil
}

func setType(c *httpapi.Call, text bool) {
	h := c.Writer.Header()
	h.Set("X-Content-Type-Options", "nosniff")
	if h.Set("Content-Type", "application/octet-stream"); text {
		h.Set("Content-Type", "text/plain; charset=utf-8")
	}
}

func index(c *httpapi.Call) error {
	var b strings.Builder
	b.WriteString("Profiles under /debug/pprof/:\n\nprofile?seconds=30\ntrace?seconds=1\n")
	for _, p := range pprof.Profiles() {
		fmt.Fprintln(&b, p.Name())
	}
	return c.Send(httpapi.Reply{Status: http.StatusOK, ContentType: "text/plain; charset=utf-8", Body: []byte(b.String())})
}

// record streams a profile that is taken over time.
func record(c *httpapi.Call, usual uint64, start func(io.Writer) error, stop func()) error {
	seconds, err := c.Uint("seconds")
	if err != nil || seconds > maxSeconds {
		return httpapi.BadRequest("Invalid seconds: use a whole number from 1 to %d", maxSeconds)
	}
	if seconds == 0 {
		seconds = usual
	}
	setType(c, false)
	if err := start(c.Writer); err != nil {
		return httpapi.Errorf(http.StatusConflict, "%v; wait for that to end", err)
	}
	defer stop()
	notify.Sleep(c.Context(), time.Duration(seconds)*time.Second, nil)
	return nil
}
