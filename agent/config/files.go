package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"example.com/muster/internal/textenc"
)

// repairPath undoes what Windows does to "C:\dir\": it reads the last two characters as a literal quote.
func (l *loader) repairPath(at hcl.Range, path string) string {
	const cause = `Windows reads a trailing backslash before the closing quote as a literal quote; leave the backslash out`
	quote := strings.IndexByte(path, '"')
	if quote < 0 {
		return path
	}
	if _, err := os.Lstat(path); err == nil {
		return path
	}
	switch {
	case quote == len(path)-1:
		l.warnf(at, "removed a stray quote from the end of the path: %s", cause)
	case quote == 0 && strings.HasSuffix(path, `"`):
		l.warnf(at, "removed the quotes around the path, which no shell had removed")
	case strings.HasPrefix(path[quote:], `" `):
		// The rest may hold a secret, so it is not shown.
		l.errorf(at, "the path %s has swallowed the arguments after it: %s", path[:quote], cause)
		return ""
	default:
		return path
	}
	return strings.Trim(path, `"`)
}

func (l *loader) readPaths(paths []string, format string) {
	if format != "" && format != "hcl" && format != "json" {
		l.errorf(place("-config-format", 0), `must be "hcl" or "json"`)
		return
	}
	for _, given := range paths {
		path := l.repairPath(hcl.Range{}, given)
		if path == "" {
			if given == "" {
				l.errorf(hcl.Range{}, "the path of a config file or directory is empty")
			}
			continue
		}
		l.config.AutoReload.Paths, l.config.AutoReload.Format = append(l.config.AutoReload.Paths, path), format
		switch info, err := os.Stat(path); {
		case err != nil:
			l.fileError(path, err)
		case info.IsDir():
			l.readDir(path, format)
		default:
			l.readFile(path, format)
		}
	}
}

func (l *loader) readDir(dir, format string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		l.fileError(dir, err)
		return
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		if isLitter(name) {
			continue
		}
		if format == "" && formatOf(name) == "" {
			if extension := filepath.Ext(name); strings.EqualFold(extension, ".txt") && formatOf(strings.TrimSuffix(name, extension)) != "" {
				l.warnf(place(path, 0), "skipped: only names that end in .hcl or .json are read; remove the %s", extension)
			}
			continue
		}
		// Stat follows links, of which a Kubernetes ConfigMap is made.
		if info, err := os.Stat(path); err != nil {
			l.fileError(path, err)
		} else if info.Mode().IsRegular() {
			l.readFile(path, format)
		}
	}
}

// isLitter recognises what macOS and Emacs leave beside the real file.
func isLitter(name string) bool {
	return strings.HasPrefix(name, "._") || strings.HasPrefix(name, ".#")
}

func formatOf(name string) string {
	if extension := strings.ToLower(filepath.Ext(name)); extension == ".hcl" || extension == ".json" {
		return extension[1:]
	}
	return ""
}

func (l *loader) readFile(path, format string) {
	text, err := textenc.ReadFile(path, maxFileSize)
	if err != nil {
		l.fileError(path, err)
		return
	}
	if format == "" {
		format = formatOf(path)
	}
	l.config.Files = append(l.config.Files, path)
	l.readDocument(path, text, format == "json")
}

func (l *loader) fileError(path string, err error) {
	var pathError *fs.PathError
	var textError *textenc.Error
	switch {
	case errors.As(err, &pathError):
		l.errorf(place(path, 0), "cannot be read: %v", pathError.Err)
	case errors.As(err, &textError):
		l.errorf(place(path, textError.Line), "%s; save the file as UTF-8", textError.Reason)
	default:
		l.errorf(hcl.Range{}, "%v", err)
	}
}

// readInline reads config that came in a flag or a variable.
func (l *loader) readInline(name, raw string) {
	text, err := textenc.Decode([]byte(raw))
	if err != nil {
		l.errorf(place(name, 0), "%v", err)
		return
	}
	l.readDocument(name, text, false)
}

func (l *loader) readDocument(name, text string, mustBeJSON bool) {
	root, problem := parse(name, text, mustBeJSON)
	if problem != nil {
		l.errors = append(l.errors, problem)
		return
	}
	value{root, "", &l.report}.read(l.schema.read)
}
