package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	noticesFile = "THIRD-PARTY-NOTICES.txt"
	noticesHead = `Muster's binary includes the Go runtime and the modules below, unchanged. The source of each is available under
its path and version, for example with 'go mod download PATH@VERSION'.
`
)

var noticeName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-._].*)?$`)

// notices returns the licence texts of all that is linked into the program for this target.
func (t target) notices(program string) ([]byte, error) {
	const format = `{{if .Standard}}Go	{{.Root}}{{else if not .Module.Main}}{{.Module.Path}}@{{.Module.Version}}	{{.Module.Dir}}{{end}}`
	list := exec.Command("go", "list", "-deps", "-f", format, program)
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+t.os, "GOARCH="+t.arch), os.Stderr
	listed, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("listing the modules: %w", err)
	}
	out := bytes.NewBufferString(noticesHead)
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(string(listed)))) {
		module, dir, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if err := appendNotices(out, module, dir); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

func appendNotices(out *bytes.Buffer, module, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.IsDir() || !noticeName.MatchString(e.Name()) })
	if len(entries) == 0 {
		return fmt.Errorf("%s has no licence file in %s, so it cannot be shipped", module, dir)
	}
	for _, e := range entries {
		text, err := os.ReadFile(filepath.Join(dir, e.Name()))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\n==== %s: %s ====\n\n%s", module, e.Name(), text)
	}
	return nil
}
