package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// files returns the text of each file in the project whose name ends in suffix.
func files(t *testing.T, suffix string) map[string]string {
	found := map[string]string{}
	err := filepath.WalkDir(harness.Root(t), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, entry.Name()):
			return filepath.SkipDir
		case strings.HasSuffix(path, suffix):
			text, err := os.ReadFile(path)
			found[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
			return err
		}
		return nil
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("no %s files: %v", suffix, err)
	}
	return found
}

func matches(pattern, text string) (groups []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, m[1])
	}
	return groups
}

func TestEveryTestThatTheManualNamesExists(t *testing.T) {
	var tests []string
	for _, text := range files(t, "_test.go") {
		tests = append(tests, matches(`(?m)^func ((?:Test|Fuzz|Benchmark)\w+)`, text)...)
	}
	for page, text := range files(t, ".md") {
		for _, name := range matches("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+…?)`", text) {
			prefix, abridged := strings.CutSuffix(name, "…")
			if !slices.ContainsFunc(tests, func(test string) bool { return test == name || (abridged && strings.HasPrefix(test, prefix)) }) {
				t.Errorf("%s names %s", page, name)
			}
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages, punctuation := files(t, ".md"), regexp.MustCompile(`[^\w -]`)
	for page, text := range pages {
		for _, link := range matches(`\]\(([^):\s]+)\)`, text) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			_, err := os.Stat(target)
			if err != nil || (anchor != "" && !slices.ContainsFunc(matches(`(?m)^#+ (.*)`, pages[target]), func(heading string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-") == anchor
			})) {
				t.Errorf("%s links to %s", page, link)
			}
		}
	}
}
