package consensus

import (
	"context"
	"slices"

	"github.com/hashicorp/go-hclog"
)

// Quiet lowers to debug level what raft and autopilot repeat at every timeout of an outage, whose
// cause is reported once elsewhere, and their complaints about being stopped, once ctx has ended.
func Quiet(ctx context.Context, log hclog.Logger) hclog.Logger { return quiet{log, ctx} }

type quiet struct {
	hclog.Logger
	ctx context.Context
}

func (q quiet) Info(msg string, args ...any)  { q.say(hclog.Info, msg, args) }
func (q quiet) Warn(msg string, args ...any)  { q.say(hclog.Warn, msg, args) }
func (q quiet) Error(msg string, args ...any) { q.say(hclog.Error, msg, args) }

func (q quiet) Named(name string) hclog.Logger { return quiet{q.Logger.Named(name), q.ctx} }

func (q quiet) say(level hclog.Level, msg string, args []any) {
	if q.ctx.Err() != nil || slices.Contains([]string{
		"failed to make requestVote RPC", "Election timeout reached, restarting election", "entering candidate state", "failed to contact",
		"failed to get log", "failed to get previous log", "failed to append to logs", "failed to appendEntries to", "failed to heartbeat to", "failed to install snapshot",
		"failed to send snapshot to", "skipping application of old log", "opening snapshot", "installing snapshot on",
	}, msg) {
		level = hclog.Debug
	}
	q.Log(level, msg, args...)
}
