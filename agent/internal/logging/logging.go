// Package logging builds the agent's logger: console output, a rotating file, syslog,
// and live streams for /v1/agent/monitor.
package logging

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options mirror the log_* settings.
type Options struct {
	// Level is a name that ParseLevel accepts. Empty means info.
	Level string
	JSON  bool
	// Output is the console. It may be nil.
	Output io.Writer

	// File is log_file: a path such as /var/log/agent.log, or a directory. The
	// files are named agent-{timestamp}.log; in a directory, consul-{timestamp}.log.
	File string
	// RotateBytes is the size that a file may reach. 0 means any.
	RotateBytes int64
	// RotateDuration is how long a file is written to. 0 means 24 hours.
	RotateDuration time.Duration
	// RotateMaxFiles is how many older files are kept. 0 keeps all, and -1 none.
	RotateMaxFiles int

	Syslog Syslog
}

// Logger is the root logger. SetLevel also reaches every logger derived from it.
type Logger struct {
	hclog.InterceptLogger
	file   *File
	recent *ring
	syslog *syslogSender
	// debugMonitors counts the monitors that want debug lines.
	debugMonitors atomic.Int32
}

// Debugging reports whether a debug line would reach anyone. IsDebug does not know of the monitors.
func (l *Logger) Debugging() bool { return l.debugMonitors.Load() > 0 || l.IsDebug() }

// ParseLevel reads trace, debug, info, warn or error, in any case, and Consul's other spellings.
func ParseLevel(name string) (hclog.Level, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "trace":
		return hclog.Trace, nil
	case "debug":
		return hclog.Debug, nil
	case "", "info":
		return hclog.Info, nil
	case "warn", "warning":
		return hclog.Warn, nil
	case "err", "error":
		return hclog.Error, nil
	}
	return hclog.NoLevel, fmt.Errorf("unknown log level %.40q: use trace, debug, info, warn or error", name)
}

// New builds a logger. It fails if the log file cannot be created.
func New(opts Options) (*Logger, error) {
	level, err := ParseLevel(opts.Level)
	if err != nil {
		return nil, err
	}
	l := &Logger{recent: &ring{json: opts.JSON}}
	if opts.File != "" {
		series := FileOptions{Path: opts.File, MaxBytes: opts.RotateBytes, MaxAge: opts.RotateDuration, MaxFiles: opts.RotateMaxFiles}
		if l.file, err = OpenFile(series); err != nil {
			return nil, fmt.Errorf("cannot create the log file: %w; set log_file to a place that this user may write to", err)
		}
	}
	out := &output{console: opts.Output, file: l.file, recent: l.recent}
	if opts.Output != nil {
		out.notices = hclog.New(&hclog.LoggerOptions{Name: "logging", Output: opts.Output, JSONFormat: opts.JSON})
	}
	l.InterceptLogger = hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: level, JSONFormat: opts.JSON, Output: out})
	if opts.Syslog.Enabled {
		l.syslog = newSyslogSender(opts.Syslog, opts.JSON, l.Named("logging"))
		out.syslog = l.syslog
		go l.syslog.run()
	}
	return l, nil
}

// Close closes the log file and syslog. Later lines go only to the console.
func (l *Logger) Close() error {
	if l.syslog != nil {
		l.syslog.close()
	}
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}

// output gives each line to every destination, whether or not another fails:
// a Windows service has no console, and a disk may be full.
type output struct {
	console io.Writer
	notices hclog.Logger // the console alone, for trouble with the file
	file    *File
	recent  *ring
	syslog  *syslogSender

	mu   sync.Mutex
	lost int // lines that the file has missed since it last worked
}

func (o *output) Write(line []byte) (int, error) { return o.LevelWrite(hclog.Info, line) }

// LevelWrite implements hclog.LevelWriter.
func (o *output) LevelWrite(level hclog.Level, line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.recent.add(level, line)
	if o.console != nil {
		_, _ = o.console.Write(line)
	}
	if o.file != nil {
		o.writeFile(line)
	}
	if o.syslog != nil {
		o.syslog.add(level, line)
	}
	return len(line), nil
}

func (o *output) writeFile(line []byte) {
	if o.lost > 0 {
		line = append(notice(o.recent.json, "lines are missing from this log file, which could not be written", o.lost), line...)
	}
	err := o.file.WriteLine(line)
	if err == nil {
		o.lost = 0
		return
	}
	if o.lost++; o.lost == 1 && o.notices != nil {
		o.notices.Error("cannot write the log file; it resumes by itself once the cause is gone", "error", err)
	}
}

// notice formats a warning about a gap in a log.
func notice(json bool, text string, lines int) []byte {
	var b strings.Builder
	hclog.New(&hclog.LoggerOptions{Name: "logging", Output: &b, JSONFormat: json}).Warn(text, "lines", lines)
	return []byte(b.String())
}
