package config

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// maxProblems keeps the wrong file, read by mistake, from filling the screen.
const maxProblems = 20

// Warning is something odd that did not stop the load.
type Warning struct {
	// Where is "file:line", a flag or a variable. It is empty if no one setting is at fault.
	Where   string
	Message string
}

// String returns the warning as one line.
func (w Warning) String() string {
	if w.Where == "" {
		return w.Message
	}
	return w.Where + ": " + w.Message
}

// report collects problems, so that one run shows them all. They never quote
// the source, since any line may hold a secret.
type report struct {
	errors   hcl.Diagnostics
	warnings []Warning
}

func (r *report) errorf(at hcl.Range, format string, args ...any) {
	r.errors = append(r.errors, problemAt(at, format, args...))
}

func (r *report) warnf(at hcl.Range, format string, args ...any) {
	r.warnings = append(r.warnings, Warning{Where: where(at), Message: fmt.Sprintf(format, args...)})
}

// full reports whether reading further is pointless.
func (r *report) full() bool { return len(r.errors) > maxProblems }

func (r *report) err() error {
	if len(r.errors) == 0 {
		return nil
	}
	return loadError(r.errors)
}

func problemAt(at hcl.Range, format string, args ...any) *hcl.Diagnostic {
	return &hcl.Diagnostic{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at}
}

// loadError prints one problem on each line.
type loadError hcl.Diagnostics

func (e loadError) Error() string {
	var lines []string
	for _, d := range e[:min(len(e), maxProblems)] {
		lines = append(lines, Warning{Where: where(*d.Subject), Message: d.Summary}.String())
	}
	if len(e) > maxProblems {
		lines = append(lines, "there are more errors than these")
	}
	return strings.Join(lines, "\n")
}

// place returns a position. Flags and variables have a name and no line.
func place(name string, line int) hcl.Range {
	return hcl.Range{Filename: name, Start: hcl.Pos{Line: line}}
}

func where(at hcl.Range) string {
	if at.Start.Line == 0 {
		return at.Filename
	}
	return fmt.Sprintf("%s:%d", at.Filename, at.Start.Line)
}
