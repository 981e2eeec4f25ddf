package agentapi

import (
	"net/http"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/logging"
	"example.com/muster/internal/acl"
)

// recheckPause keeps a revoked token's stream from outliving it by more than a second.
const recheckPause = 400 * time.Millisecond

func (o Options) monitor(c *httpapi.Call) error {
	level, err := logging.ParseLevel(c.Query.Get("loglevel"))
	if err != nil {
		return httpapi.BadRequest("Unknown log level: %v", err)
	}
	lines, stop := o.Log.Monitor(level, c.Flag("logjson"))
	defer stop()
	c.Writer.Header().Set("Content-Type", "text/plain; charset=utf-8")
	c.Writer.Header().Set("X-Content-Type-Options", "nosniff")
	out := http.NewResponseController(c.Writer)
	recheck := time.NewTicker(recheckPause)
	defer recheck.Stop()
	// From here on the reply has begun, and a failure can only end it.
	for out.Flush() == nil {
		select {
		case line := <-lines:
			_, _ = c.Writer.Write(line)
		case <-recheck.C:
			if c.Require(acl.Read(acl.Agent, o.Node)) != nil {
				return nil
			}
		case <-c.Context().Done():
			return nil
		}
	}
	return nil
}
