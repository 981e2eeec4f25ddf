package logging

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// syslogTag is Consul's, which operators' syslog rules already match.
	syslogTag     = "consul"
	syslogBacklog = 1024
	// maxSyslogLine is what rsyslog takes by default.
	maxSyslogLine = 8 << 10
	// syslogPatience bounds a dial, a write and the last flush, and is the pause after a failure.
	syslogPatience = time.Second
)

// Syslog says whether and how lines also go to the local syslog daemon.
type Syslog struct {
	Enabled bool
	// Facility is one of Facilities.
	Facility string
	// Socket replaces the usual places of the daemon's socket.
	Socket string
}

// facilities are in the order of their codes. Four codes have no name that all systems share.
func facilities() []string {
	return []string{
		"kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "", "", "", "",
		"local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
	}
}

// Facilities lists the names of syslog's facilities.
func Facilities() []string {
	return slices.DeleteFunc(facilities(), func(name string) bool { return name == "" })
}

// syslogSender writes in the background and with deadlines. Package log/syslog does neither, so with it a daemon
// that stops reading would stop everything that logs.
type syslogSender struct {
	sockets  []string
	facility int
	json     bool
	log      hclog.Logger

	lines      chan recentLine
	lost       atomic.Int64
	stop, done chan struct{}
	close      func()

	conn net.Conn
}

func newSyslogSender(o Syslog, json bool, log hclog.Logger) *syslogSender {
	s := &syslogSender{
		sockets: []string{"/dev/log", "/var/run/syslog", "/var/run/log"}, facility: slices.Index(facilities(), o.Facility), json: json, log: log,
		lines: make(chan recentLine, syslogBacklog), stop: make(chan struct{}), done: make(chan struct{}),
	}
	if o.Socket != "" {
		s.sockets = []string{o.Socket}
	}
	s.close = sync.OnceFunc(func() {
		close(s.stop)
		select {
		case <-s.done:
		case <-time.After(syslogPatience):
		}
	})
	return s
}

func (s *syslogSender) add(level hclog.Level, line []byte) {
	select {
	case s.lines <- recentLine{level, bytes.Clone(line[:min(len(line), maxSyslogLine)])}:
	default:
		s.lost.Add(1)
	}
}

func (s *syslogSender) run() {
	defer close(s.done)
	defer s.hangUp()
	for {
		select {
		case line := <-s.lines:
			if !s.deliver(line) {
				return
			}
		case <-s.stop:
			for len(s.lines) > 0 && s.send(<-s.lines) == nil {
			}
			return
		}
	}
}

// deliver tries until the line is sent, or the logger is closed.
func (s *syslogSender) deliver(line recentLine) (sent bool) {
	for failures := 0; ; failures++ {
		switch err := s.send(line); {
		case err == nil:
			// The notice needs room too.
			if len(s.lines) < syslogBacklog/2 && s.lost.Load() > 0 {
				s.log.Warn("lines are missing from syslog, which did not take them in time", "lines", s.lost.Swap(0))
			}
			return true
		case failures == 0:
			// The daemon may only have been restarted.
			continue
		case failures == 1:
			s.log.Error("cannot write to syslog; it resumes by itself once the daemon answers", "error", err)
		}
		select {
		case <-s.stop:
			return false
		case <-time.After(syslogPatience):
		}
	}
}

func (s *syslogSender) send(line recentLine) (err error) {
	if s.conn == nil {
		if s.conn, err = s.dial(); err != nil {
			return err
		}
	}
	text := bytes.TrimSpace(line.text)
	// The daemon adds a time of its own.
	if at := bytes.Index(text, []byte(" [")); at >= 0 && !s.json {
		text = text[at+1:]
	}
	// On a stream, a line break would begin another message.
	text = bytes.ReplaceAll(text, []byte("\n"), []byte(" "))
	_ = s.conn.SetWriteDeadline(time.Now().Add(syslogPatience))
	if _, err = fmt.Fprintf(s.conn, "<%d>%s %s[%d]: %s\n", s.facility<<3|severity(line.level), time.Now().Format(time.Stamp), syslogTag, os.Getpid(), text); err != nil {
		s.hangUp()
	}
	return err
}

func (s *syslogSender) dial() (net.Conn, error) {
	var first error
	for _, socket := range s.sockets {
		for _, network := range []string{"unixgram", "unix"} {
			conn, err := net.DialTimeout(network, socket, syslogPatience)
			if err == nil {
				return conn, nil
			}
			if first == nil || (errors.Is(first, os.ErrNotExist) && !errors.Is(err, os.ErrNotExist)) {
				first = err
			}
		}
	}
	return nil, first
}

func (s *syslogSender) hangUp() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// severity follows Consul, whose ordinary lines are notices.
func severity(level hclog.Level) int {
	const err, warning, notice, info, debug = 3, 4, 5, 6, 7
	switch level {
	case hclog.Error:
		return err
	case hclog.Warn:
		return warning
	case hclog.Debug:
		return info
	case hclog.Trace:
		return debug
	}
	return notice
}
