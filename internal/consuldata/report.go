package consuldata

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// maxExamples bounds the names in a line of a report, and maxProblems the lines of its error.
const (
	maxExamples = 5
	maxProblems = 20
)

// Report says what moves and what does not. It holds no secret.
type Report struct {
	Taken   []Line
	LeftOut []Line
	// Problems are what must be mended in Consul first.
	Problems []string `json:",omitempty"`
}

// Line counts things of one kind.
type Line struct {
	What     string
	Count    int
	Examples []string `json:",omitempty"`
}

// The reasons for leaving something out that both a snapshot and a live cluster give.
const (
	MeshServices  = "proxies, gateways and native services of the mesh"
	ConfigEntries = "config entries of the mesh"
	Intentions    = "intentions of the mesh"
	Peerings      = "records of cluster peering"
	Sessions      = "sessions"
)

func count(lines []Line, what string, n int, name string) []Line {
	if n == 0 {
		return lines
	}
	i := slices.IndexFunc(lines, func(l Line) bool { return l.What == what })
	if i < 0 {
		i, lines = len(lines), append(lines, Line{What: what})
	}
	l := &lines[i]
	if l.Count += n; name != "" && len(l.Examples) < maxExamples {
		l.Examples = append(l.Examples, fmt.Sprintf("%.100s", name))
	}
	return lines
}

// Take counts n things that move.
func (r *Report) Take(what string, n int) { r.Taken = count(r.Taken, what, n, "") }

// Leave counts one thing that does not move. Its name may be empty.
func (r *Report) Leave(what, name string) { r.LeftOut = count(r.LeftOut, what, 1, name) }

// Refuse adds a problem.
func (r *Report) Refuse(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

// Err returns the problems as one error, or nil.
func (r *Report) Err() error {
	if len(r.Problems) == 0 {
		return nil
	}
	shown := slices.Clone(r.Problems[:min(len(r.Problems), maxProblems)])
	if more := len(r.Problems) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf("and %d more", more))
	}
	return errors.New("Consul's data cannot move until this is mended:\n  " + strings.Join(shown, "\n  "))
}

// Print lists what moves and what does not. It does nothing for a nil report.
func (r *Report) Print(w io.Writer) {
	if r == nil {
		return
	}
	section := func(title string, lines []Line) {
		if fmt.Fprintf(w, "%s:\n", title); len(lines) == 0 {
			fmt.Fprintln(w, "  nothing")
		}
		for _, l := range lines {
			if fmt.Fprintf(w, "%8d  %s", l.Count, l.What); len(l.Examples) > 0 {
				fmt.Fprintf(w, ": %s", Quote(l.Examples, l.Count))
			}
			fmt.Fprintln(w)
		}
	}
	section("Taken from Consul", r.Taken)
	section("Left out", r.LeftOut)
}

// Quote lists the first few of total names, so that none can forge a line.
func Quote(names []string, total int) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxExamples)] {
		quoted = append(quoted, fmt.Sprintf("%.200q", name))
	}
	if more := total - len(quoted); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), more)
	}
	return strings.Join(quoted, ", ")
}
