package diagcmd

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// debugBundle writes each part as it arrives, so that a long recording takes no more memory than a short one.
type debugBundle struct {
	path  string
	token string
	write func(name string, data []byte) error
	end   func() error

	mu       sync.Mutex
	parts    int
	problems map[string]string
	err      error
}

// newDebugBundle refuses a path that exists: it may be the only record of an earlier incident.
func newDebugBundle(output string, archive bool, token string) (*debugBundle, error) {
	b := &debugBundle{path: filepath.Clean(output), token: token, problems: map[string]string{}}
	open := b.openDirectory
	if archive {
		open = b.openArchive
	}
	if err := open(); err != nil {
		return nil, fmt.Errorf("cannot create the bundle: %w; choose another -output", err)
	}
	return b, nil
}

func (b *debugBundle) openDirectory() error {
	b.end = func() error { return nil }
	b.write = func(name string, data []byte) error {
		path := filepath.Join(b.path, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o600)
	}
	return os.Mkdir(b.path, 0o700)
}

func (b *debugBundle) openArchive() error {
	stem := strings.TrimSuffix(b.path, ".tar.gz")
	b.path = stem + ".tar.gz"
	file, err := os.OpenFile(b.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	folder := filepath.Base(stem)
	if strings.Trim(folder, "./\\") == "" {
		folder = "muster-debug"
	}
	zip := gzip.NewWriter(file)
	archive := tar.NewWriter(zip)
	b.end = func() error { return errors.Join(archive.Close(), zip.Close(), file.Close()) }
	b.write = func(name string, data []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: folder + "/" + name, Mode: 0o600, Size: int64(len(data)), ModTime: time.Now()}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	return nil
}

// add stores data unless it is nil, and notes the problem if there is one.
func (b *debugBundle) add(name string, data []byte, problem error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if problem != nil {
		b.problems[name] = string(b.hideToken([]byte(problem.Error())))
	}
	if data == nil || b.err != nil {
		return
	}
	if !strings.HasSuffix(name, ".prof") {
		data = b.hideToken(data)
	}
	b.parts++
	b.err = b.write(name, data)
}

// hideToken covers the one secret that the agent cannot: a proxy's error page may echo the caller's token.
// Hiding a token as short as "root" would mangle ordinary words, and give it away.
func (b *debugBundle) hideToken(data []byte) []byte {
	if len(b.token) < 8 {
		return data
	}
	return bytes.ReplaceAll(data, []byte(b.token), []byte("hidden"))
}

func (b *debugBundle) close() error { return errors.Join(b.err, b.end()) }

// printProblems gives each cause once.
func (b *debugBundle) printProblems(w io.Writer) {
	files := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(b.problems)) {
		files[b.problems[name]] = append(files[b.problems[name]], name)
	}
	for _, problem := range slices.Sorted(maps.Keys(files)) {
		names := files[problem]
		what := names[0]
		if len(names) > 1 {
			what = fmt.Sprintf("%s and %d more", what, len(names)-1)
		}
		fmt.Fprintf(w, "Missing or cut short: %s: %.300s\n", what, strings.Join(strings.Fields(problem), " "))
	}
}
