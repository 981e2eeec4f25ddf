package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-uuid"
)

// NodeIDFile is the name of the file that keeps the node ID.
const NodeIDFile = "node-id"

// NodeID returns this node's ID in lower case. A configured ID outranks the
// file and is not saved, so that taking a mistaken one out of the config
// undoes it. Otherwise the ID is random, and made once. A damaged file is
// replaced, with a warning to logger.
func (d *Dir) NodeID(configured string, logger hclog.Logger) (string, error) {
	if configured != "" {
		if _, err := uuid.ParseUUID(configured); err != nil {
			return "", fmt.Errorf("node_id %q is not a UUID: write it like adf4238a-882b-9ddc-4a9d-5b6758e4159e, or leave it out", configured)
		}
		return strings.ToLower(configured), nil
	}
	saved, readErr := d.readWord(NodeIDFile)
	saved = strings.ToLower(strings.Trim(saved, `"'{}`))
	if _, err := uuid.ParseUUID(saved); err == nil {
		return saved, nil
	}
	id, err := uuid.GenerateUUID()
	if err != nil {
		return "", err
	}
	if err := d.WriteFile(NodeIDFile, []byte(id)); err != nil {
		return "", fmt.Errorf("cannot save the node ID: %w", err)
	}
	if !errors.Is(readErr, fs.ErrNotExist) {
		logger.Warn("the node ID file held no readable UUID, and was replaced", "file", d.Join(NodeIDFile), "node_id", id)
	}
	return id, nil
}

// readWord reads a file that holds one ASCII word. Without byte order marks
// and NULs, such a file is the same in UTF-8, UTF-16 and UTF-32.
func (d *Dir) readWord(name string) (string, error) {
	data, err := d.ReadFile(name)
	text := strings.ReplaceAll(string(data), "\x00", "")
	for _, mark := range []string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"} {
		text = strings.TrimPrefix(text, mark)
	}
	return strings.TrimSpace(text), err
}
