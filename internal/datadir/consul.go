package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"example.com/muster/internal/textenc"
)

// In a Consul client's directory, all of Muster's files go into a folder of their own. Several have the names of
// Consul's, and this way Consul finds its own as it left them.
const (
	besideConsul = "muster"
	// besideFile is in that folder, which stays in use after Consul's files have been deleted.
	besideFile = "beside-consul"
)

// Home returns the directory that holds the agent's files when data_dir is path.
func Home(path string) string {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(path, filepath.FromSlash(name)))
		return err == nil
	}
	// Release 0.1.0 moved in among Consul's files, and such a directory stays as it is.
	ours := has(versionFile) || has(lockFile) || hasRaftData(path)
	consuls := slices.ContainsFunc([]string{"serf/local.snapshot", "checkpoint-signature", "acl-tokens.json"}, has)
	if path != "" && (has(besideConsul+"/"+besideFile) || (consuls && !ours)) {
		return filepath.Join(path, besideConsul)
	}
	return path
}

// Consul returns the Consul client's directory that this one is in, or "". Nothing there may be changed.
func (d *Dir) Consul() string { return d.consul }

// moveIn takes over Consul's node ID. It does so once, so that deleting the copy gives a new ID as it does elsewhere.
func (d *Dir) moveIn() error {
	if _, err := d.ReadFile(besideFile); err == nil {
		return nil
	}
	id, err := textenc.ReadFile(filepath.Join(d.consul, NodeIDFile), 1<<10)
	if err == nil {
		err = d.WriteFile(NodeIDFile, []byte(id))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot take over Consul's node ID: %w; run as the user that Consul ran as, or set data_dir to an empty directory", err)
	}
	return d.WriteFile(besideFile, []byte("Muster keeps its files in this folder, and only reads Consul's.\n"))
}
