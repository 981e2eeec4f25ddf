package logging

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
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

// FileOptions describe a series of files.
type FileOptions struct {
	// Path is a file's name, to which a time is added, or a directory.
	Path string
	// DefaultName is the name in a directory.
	DefaultName string
	// Mode is zero for 0600. The rest mean what they do in Options.
	Mode     fs.FileMode
	MaxBytes int64
	MaxAge   time.Duration
	MaxFiles int
}

// File writes to a series of files named prefix-{nanoseconds}.ext. Rotation
// opens the next and never renames, which Windows forbids while a log shipper
// has the file open.
type File struct {
	dir, prefix, ext string
	mode             fs.FileMode
	maxBytes         int64
	maxAge           time.Duration
	maxFiles         int

	mu      sync.Mutex
	file    io.WriteCloser // nil once closed
	stamp   int64
	opened  time.Time
	checked time.Time // when the file was last known to have its name
	size    int64
	midLine bool // a failed write stopped inside a line
}

// OpenFile creates the next file of the series.
func OpenFile(opts FileOptions) (*File, error) {
	dir, name := filepath.Split(opts.Path)
	if info, err := os.Stat(opts.Path); err == nil && info.IsDir() {
		dir, name = opts.Path, ""
	}
	name = cmp.Or(name, opts.DefaultName, defaultName)
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &File{
		dir: dir, prefix: strings.TrimSuffix(name, filepath.Ext(name)) + "-", ext: cmp.Or(filepath.Ext(name), ".log"),
		maxBytes: opts.MaxBytes, maxAge: cmp.Or(max(opts.MaxAge, 0), defaultDuration), maxFiles: opts.MaxFiles,
		mode: cmp.Or(opts.Mode, 0o600),
	}
	if stamps := f.stamps(); len(stamps) > 0 {
		f.stamp = stamps[len(stamps)-1]
	}
	return f, f.rotate()
}

// WriteLine keeps no buffer and no error, so it works again as soon as the disk does.
func (f *File) WriteLine(line []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		return nil
	}
	tooBig := f.maxBytes > 0 && f.size+int64(len(line)) > f.maxBytes
	if f.size > 0 && (tooBig || time.Since(f.opened) >= f.maxAge) || f.removed() {
		_ = f.rotate() // an overlong file is better than a lost line; the next line tries again
	}
	if f.midLine {
		line = append([]byte{'\n'}, line...)
	}
	n, err := f.file.Write(line)
	if n > 0 && (err == nil || !f.takeBack()) {
		f.size += int64(n)
		f.midLine = line[n-1] != '\n'
	}
	return err
}

// removed notices, within a second, that the file has been deleted, as it often is to free a full disk.
func (f *File) removed() bool {
	if time.Since(f.checked) < time.Second {
		return false
	}
	f.checked = time.Now()
	_, err := os.Lstat(f.path(f.stamp))
	return errors.Is(err, fs.ErrNotExist)
}

// takeBack removes the part of a line that a failed write left, so that every line of JSON still parses.
func (f *File) takeBack() bool {
	file, ok := f.file.(*os.File)
	if !ok {
		return false
	}
	// Truncating to a size that this writer remembers would pad a file that logrotate has emptied.
	info, err := file.Stat()
	return err == nil && info.Size() > f.size && file.Truncate(f.size) == nil
}

func (f *File) rotate() error {
	// Whoever may read the files may also enter their folder.
	if err := os.MkdirAll(f.dir, 0o700|f.mode&0o044|f.mode&0o044>>2); err != nil {
		return err
	}
	// Names must rise even if the clock is coarse or is set back.
	now := time.Now()
	stamp := max(now.UnixNano(), f.stamp+1)
	next, err := os.OpenFile(f.path(stamp), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, f.mode)
	if err != nil {
		return err
	}
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file, f.stamp, f.opened, f.checked, f.size, f.midLine = next, stamp, now, now, 0, false
	f.prune()
	return nil
}

// prune ignores failures: a file that is open elsewhere goes at a later rotation.
func (f *File) prune() {
	if f.maxFiles == 0 {
		return
	}
	older := slices.DeleteFunc(f.stamps(), func(stamp int64) bool { return stamp >= f.stamp })
	for _, stamp := range older[:max(len(older)-max(f.maxFiles, 0), 0)] {
		_ = os.Remove(f.path(stamp))
	}
}

// stamps lists the files of this series, oldest first.
func (f *File) stamps() []int64 {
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

func (f *File) path(stamp int64) string {
	digits := strconv.FormatInt(stamp, 10)
	// A machine without a clock starts in 1970.
	return filepath.Join(f.dir, f.prefix+strings.Repeat("0", max(stampDigits-len(digits), 0))+digits+f.ext)
}

// Close ends the series. Later lines are dropped.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
