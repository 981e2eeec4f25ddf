// Package checklist is what `agent doctor` observes, and how that is printed.
package checklist

import (
	"fmt"
	"io"
	"strings"

	"example.com/muster/internal/safetext"
)

// Status is the outcome of one check.
type Status string

// The statuses. Only Failed counts as a problem.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	// NotChecked says nothing about the thing itself: the Detail says what stood in the way.
	NotChecked Status = "not_checked"
)

// Check is one observation. It holds no secret.
type Check struct {
	// Subject is what was examined, such as "agent", a source or a peer. Checks of one subject are adjacent.
	Subject string
	// Name is a stable word for what was asked, such as "udp".
	Name   string
	Status Status
	// Reason is the join reason that this failure gives, if it gives one.
	Reason string `json:",omitempty"`
	Detail string
	Fix    string `json:",omitempty"`
	// Examples spell the fix as firewall rules or policy statements.
	Examples []string `json:",omitempty"`
}

// Report is one run's checks, in the order in which an agent meets them.
type Report struct {
	// Node is empty if the config could not be read.
	Node string
	// Running says that a running agent made the checks.
	Running  bool
	Problems int
	Warnings int
	Checks   []Check
}

// Add appends checks and counts them.
func (r *Report) Add(checks ...Check) {
	for _, c := range checks {
		switch c.Status {
		case Failed:
			r.Problems++
		case Warning:
			r.Warnings++
		}
		r.Checks = append(r.Checks, c)
	}
}

// Print writes the report for people.
func (r Report) Print(w io.Writer) error {
	marks := map[Status]string{OK: "ok", Warning: "WARNING", Failed: "FAILED", NotChecked: "not checked"}
	var out strings.Builder
	line := func(mark, name, text string) {
		fmt.Fprintf(&out, "  %-11s  %-11s  %s\n", mark, safetext.OneLine(name), safetext.OneLine(text))
	}
	subject, skipped := "", 0
	for _, c := range r.Checks {
		if c.Subject != subject {
			subject = c.Subject
			fmt.Fprintln(&out, safetext.OneLine(subject))
		}
		if c.Status == NotChecked {
			skipped++
		}
		if c.Reason != "" {
			c.Detail = c.Reason + ": " + c.Detail
		}
		line(marks[c.Status], c.Name, c.Detail)
		if c.Fix != "" {
			line("", "", "fix: "+c.Fix)
		}
		for _, example := range c.Examples {
			line("", "", "e.g. "+example)
		}
	}
	fmt.Fprintf(&out, "\nProblems: %d. Warnings: %d. Not checked: %d.\n", r.Problems, r.Warnings, skipped)
	_, err := io.WriteString(w, out.String())
	return err
}
