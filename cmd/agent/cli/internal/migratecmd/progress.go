package migratecmd

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/notify"
)

const progressEvery = time.Second

// progress prints a line for each part whose state has changed, and each warning once for as long as it holds.
type progress struct {
	out, errs io.Writer

	mu           sync.Mutex
	state, shown map[string]string
	warned       map[string][]string
}

func newProgress(out, errs io.Writer) *progress {
	return &progress{out: out, errs: errs, state: map[string]string{}, shown: map[string]string{}, warned: map[string][]string{}}
}

func (p *progress) set(part, state string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state[part] = state
}

// warn replaces the warnings on a subject.
func (p *progress) warn(subject string, warnings ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range warnings {
		if !slices.Contains(p.warned[subject], w) {
			fmt.Fprintln(p.errs, time.Now().Format(time.TimeOnly), "Warning:", w)
		}
	}
	p.warned[subject] = warnings
}

func (p *progress) run(ctx context.Context) {
	for notify.Sleep(ctx, progressEvery, nil) {
		p.mu.Lock()
		for _, part := range slices.Sorted(maps.Keys(p.state)) {
			if state := p.state[part]; state != p.shown[part] {
				fmt.Fprintf(p.out, "%s %s: %s\n", time.Now().Format(time.TimeOnly), part, state)
				p.shown[part] = state
			}
		}
		p.mu.Unlock()
	}
}
