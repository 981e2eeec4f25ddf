package logging

import (
	"bytes"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const (
	recentLines = 256
	recentBytes = 64 << 10
	// monitorBacklog is how many lines a slow reader may fall behind. It has room for recentLines.
	monitorBacklog = 1024
)

// Monitor streams log lines of level and above, whatever the logger's own
// level. It starts with the most recent lines that were logged, if json is the
// logger's own format. It never blocks logging: a reader that falls behind
// loses lines and is told how many. stop closes the channel, and may be
// repeated. The reader must not change the lines.
func (l *Logger) Monitor(level hclog.Level, json bool) (lines <-chan []byte, stop func()) {
	s := &stream{lines: make(chan []byte, monitorBacklog), json: json}
	if json == l.recent.json {
		for _, line := range l.recent.atLevel(level) {
			s.lines <- line
		}
	}
	sink := hclog.NewSinkAdapter(&hclog.LoggerOptions{Level: level, JSONFormat: json, Output: s})
	l.RegisterSink(sink)
	var debugging int32
	if level <= hclog.Debug {
		debugging = 1
	}
	l.debugMonitors.Add(debugging)
	return s.lines, sync.OnceFunc(func() {
		l.debugMonitors.Add(-debugging)
		l.DeregisterSink(sink) // waits for a write under way
		close(s.lines)
	})
}

// stream is one monitor's writer. hclog calls it under a lock, once for each line.
type stream struct {
	lines   chan []byte
	json    bool
	dropped int
}

func (s *stream) Write(line []byte) (int, error) {
	// Two free places, so that a notice is always followed by a line.
	if cap(s.lines)-len(s.lines) < 2 {
		s.dropped++
		return len(line), nil
	}
	if s.dropped > 0 {
		s.lines <- notice(s.json, "lines were dropped because this monitor read too slowly", s.dropped)
		s.dropped = 0
	}
	s.lines <- bytes.Clone(line)
	return len(line), nil
}

// ring keeps the most recent lines, within recentLines and recentBytes.
type ring struct {
	json bool // the format of the lines

	mu    sync.Mutex
	lines []recentLine
	size  int
}

type recentLine struct {
	level hclog.Level
	text  []byte
}

func (r *ring) add(level hclog.Level, text []byte) {
	if len(text) > recentBytes/4 { // it would push out everything else
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, recentLine{level, bytes.Clone(text)})
	r.size += len(text)
	for len(r.lines) > recentLines || r.size > recentBytes {
		r.size -= len(r.lines[0].text)
		r.lines[0] = recentLine{}
		r.lines = r.lines[1:]
	}
}

func (r *ring) atLevel(level hclog.Level) [][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	var texts [][]byte
	for _, line := range r.lines {
		if line.level >= level {
			texts = append(texts, line.text)
		}
	}
	return texts
}
