package logging

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// defaultName is Consul's, which operators' log shippers already look for.
	defaultName     = "consul.log"
	defaultDuration = 24 * time.Hour
	// stampDigits is the length of a time in nanoseconds from 2001 to 2286.
	// Demanding it keeps pruning away from files such as agent-1.log.
	stampDigits = 19
)

// logFile writes to a series of files named prefix-{nanoseconds}.ext. Rotation
// opens the next and never renames, which Windows forbids while a log shipper
// has the file open.
type logFile struct {
	dir, prefix, ext string
	maxBytes         int64
	maxAge           time.Duration
	maxFiles         int

	mu      sync.Mutex
	file    io.WriteCloser // nil once closed
	stamp   int64
	opened  time.Time
	size    int64
	midLine bool // a failed write stopped inside a line
}

func openLogFile(opts Options) (*logFile, error) {
	dir, name := filepath.Split(opts.File)
	if info, err := os.Stat(opts.File); err == nil && info.IsDir() {
		dir, name = opts.File, ""
	}
	name = cmp.Or(name, defaultName)
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &logFile{
		dir: dir, prefix: strings.TrimSuffix(name, filepath.Ext(name)) + "-", ext: cmp.Or(filepath.Ext(name), ".log"),
		maxBytes: opts.RotateBytes, maxAge: cmp.Or(max(opts.RotateDuration, 0), defaultDuration), maxFiles: opts.RotateMaxFiles,
	}
	if stamps := f.stamps(); len(stamps) > 0 {
		f.stamp = stamps[len(stamps)-1]
	}
	return f, f.rotate()
}

// write keeps no buffer and no error, so it works again as soon as the disk does.
func (f *logFile) write(line []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		return nil
	}
	tooBig := f.maxBytes > 0 && f.size+int64(len(line)) > f.maxBytes
	if f.size > 0 && (tooBig || time.Since(f.opened) >= f.maxAge) {
		_ = f.rotate() // an overlong file is better than a lost line; the next line tries again
	}
	if f.midLine {
		line = append([]byte{'\n'}, line...)
	}
	n, err := f.file.Write(line)
	if n > 0 {
		f.size += int64(n)
		f.midLine = line[n-1] != '\n'
	}
	return err
}

func (f *logFile) rotate() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	// Names must rise even if the clock is coarse or is set back.
	now := time.Now()
	f.stamp = max(now.UnixNano(), f.stamp+1)
	next, err := os.OpenFile(f.path(f.stamp), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file, f.opened, f.size, f.midLine = next, now, 0, false
	f.prune()
	return nil
}

// prune ignores failures: a file that is open elsewhere goes at a later rotation.
func (f *logFile) prune() {
	if f.maxFiles == 0 {
		return
	}
	older := slices.DeleteFunc(f.stamps(), func(stamp int64) bool { return stamp >= f.stamp })
	for _, stamp := range older[:max(len(older)-max(f.maxFiles, 0), 0)] {
		_ = os.Remove(f.path(stamp))
	}
}

// stamps lists the files of this series, oldest first.
func (f *logFile) stamps() []int64 {
	entries, _ := os.ReadDir(f.dir)
	var stamps []int64
	for _, e := range entries {
		digits := strings.TrimSuffix(strings.TrimPrefix(e.Name(), f.prefix), f.ext)
		stamp, err := strconv.ParseInt(digits, 10, 64)
		if err == nil && len(digits) == stampDigits && e.Name() == filepath.Base(f.path(stamp)) {
			stamps = append(stamps, stamp)
		}
	}
	slices.Sort(stamps)
	return stamps
}

func (f *logFile) path(stamp int64) string {
	digits := strconv.FormatInt(stamp, 10)
	// A machine without a clock starts in 1970.
	return filepath.Join(f.dir, f.prefix+strings.Repeat("0", max(stampDigits-len(digits), 0))+digits+f.ext)
}

func (f *logFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
