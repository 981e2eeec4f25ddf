package gossip

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/hashicorp/memberlist"

	"example.com/muster/internal/datadir"
)

// GrantedKeys is a keyring that the cluster fills, not the config.
type GrantedKeys struct {
	Ring *memberlist.Keyring
	dir  *datadir.Dir
	file string

	mu   sync.Mutex
	date keysDate
	// first and chosen are those of StartDating.
	first  []byte
	chosen bool
}

// OpenGrantedKeys returns the saved keyring or, if there is none that can be read, one with seed alone. seed may be nil.
func OpenGrantedKeys(dir *datadir.Dir, file string, seed []byte) (*GrantedKeys, error) {
	saved, err := readKeys(dir, file)
	if err == nil && len(saved) > 0 {
		seed = saved[0]
	}
	ring, err := memberlist.NewKeyring(saved, seed)
	return GrantKeysTo(ring, dir, file), err
}

// GrantKeysTo lets the cluster change a ring that is saved in file.
func GrantKeysTo(ring *memberlist.Keyring, dir *datadir.Dir, file string) *GrantedKeys {
	return &GrantedKeys{Ring: ring, dir: dir, file: file}
}

// Replace makes the ring hold just these keys, the first as its primary, and saves it. The change stands even if that fails.
func (g *GrantedKeys) Replace(keys [][]byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.replace(keys)
}

func (g *GrantedKeys) replace(keys [][]byte) (err error) {
	if len(keys) == 0 {
		if len(g.Ring.GetKeys()) == 0 {
			return nil
		}
		return errors.Join(errors.New("the servers no longer encrypt gossip, which a running agent cannot follow; restart it"), g.dir.Remove(g.file))
	}
	for _, key := range keys {
		err = errors.Join(err, g.Ring.AddKey(key))
	}
	err = errors.Join(err, g.Ring.UseKey(keys[0]))
	for _, old := range slices.Clone(g.Ring.GetKeys()) {
		if !slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, old) }) {
			err = errors.Join(err, g.Ring.RemoveKey(old))
		}
	}
	return errors.Join(err, g.Save())
}

// Save writes the file, which also makes the folder that serf's own writes need.
func (g *GrantedKeys) Save() error {
	data, err := json.Marshal(g.Ring.GetKeys())
	return errors.Join(err, g.dir.WriteFile(g.file, data))
}

// Keys lists the gossip keys, the primary first.
func (p *Pool) Keys() [][]byte {
	if p.opts.Keys.Ring == nil {
		return nil
	}
	return slices.Clone(p.opts.Keys.Ring.GetKeys())
}
