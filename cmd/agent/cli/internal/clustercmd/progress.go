package clustercmd

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const progressWidth = 30

// progress is a reader that shows on a terminal how much of it has been read.
type progress struct {
	from  io.Reader
	label string
	total int64

	// An HTTP request's body may still be read after its reply has come.
	mu sync.Mutex
	// out is nil if it is no terminal, and after clear.
	out   io.Writer
	done  int64
	shown string
}

func newProgress(out io.Writer, label string, from io.Reader, total int64) *progress {
	p := &progress{from: from, label: label, total: max(total, 1)}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.out = out
	}
	return p
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.from.Read(b)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done += int64(n); p.out != nil {
		percent := int(min(100*p.done/p.total, 100))
		bar := strings.Repeat("#", percent*progressWidth/100)
		line := fmt.Sprintf("%s [%-*s] %3d%% of %.1f MB", p.label, progressWidth, bar, percent, float64(p.total)/1e6)
		if line != p.shown {
			fmt.Fprint(p.out, "\r", line)
			p.shown = line
		}
	}
	return n, err
}

// clear erases the bar with spaces, which every terminal understands.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out != nil {
		fmt.Fprint(p.out, "\r", strings.Repeat(" ", len(p.shown)), "\r")
		p.out = nil
	}
}
