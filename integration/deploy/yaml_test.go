package deploy

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"example.com/muster/integration/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func repoFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.Root(t), name))
	must(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// node is a place in a YAML document. One that is absent is empty.
type node yaml.Node

func parseYAML(t *testing.T, text string) (documents []*node) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents
		}
		must(t, err)
		documents = append(documents, (*node)(document.Content[0]))
	}
}

func (n *node) fields() map[string]*node {
	fields := map[string]*node{}
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			fields[pair[0].Value] = (*node)(pair[1])
		}
	}
	return fields
}

// at follows keys separated by slashes.
func (n *node) at(path string) *node {
	for key := range strings.SplitSeq(path, "/") {
		if n = n.fields()[key]; n == nil {
			return &node{}
		}
	}
	return n
}

func (n *node) exists() bool { return n.Kind != 0 }

// items takes a single value for a list of one.
func (n *node) items() (items []*node) {
	if n.Kind == yaml.ScalarNode {
		return []*node{n}
	}
	for _, item := range n.Content {
		items = append(items, (*node)(item))
	}
	return items
}

func (n *node) texts() (texts []string) {
	for _, item := range n.items() {
		texts = append(texts, item.Value)
	}
	return texts
}
