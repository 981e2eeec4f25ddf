// Package filewatch tells when files have changed and then come to rest.
//
// It reads them, and does not subscribe to events. So it follows links and renames of any kind, such as
// Kubernetes' swap of a mounted volume, works on network file systems, and ignores a mere touch.
package filewatch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"example.com/muster/internal/notify"
)

const (
	lookEvery = time.Second
	// patience is how long files that do not fit together may take to be completed.
	patience = 10 * time.Second
	// maxRead is more than a config file or a certificate may hold.
	maxRead = 16 << 20
)

// State stands for the names and contents of a set of files.
type State [sha256.Size]byte

// Read takes the State of the files. One that is missing or cannot be read has a state too.
func Read(paths []string) State {
	all := sha256.New()
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		sum, err := sumOf(path)
		fmt.Fprintf(all, "%q %x %v\n", path, sum, err)
	}
	return State(all.Sum(nil))
}

func sumOf(path string) ([]byte, error) {
	// Opening a pipe would wait, and reading it would take what is meant for another.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, io.LimitReader(f, maxRead))
	return h.Sum(nil), err
}

// Watcher calls Changed once for each change that has lasted a second.
type Watcher struct {
	// Files lists what to watch. It is asked each time.
	Files func() []string
	// Since is the state that is known already.
	Since State
	// Whole reports whether the files fit together. If not, Changed waits up to ten seconds more for the rest of the change.
	Whole   func() bool
	Changed func()
}

// Run watches until ctx ends.
func (w Watcher) Run(ctx context.Context) error {
	known, last, restingSince := w.Since, w.Since, time.Now()
	for notify.Sleep(ctx, lookEvery, nil) {
		switch now := Read(w.Files()); {
		case now != last:
			last, restingSince = now, time.Now()
		case now != known && (w.Whole() || time.Since(restingSince) > patience):
			known = now
			w.Changed()
		}
	}
	return nil
}
