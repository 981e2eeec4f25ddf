package gossip

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"

	"example.com/muster/internal/datadir"
)

// OriginSuffix names the file beside a keyring that records which encrypt setting it grew from.
const OriginSuffix = ".origin"

// LoadKeyring returns the keys for a pool, or nil if configured is empty, and brings the saved
// keyring into line. Rotated keys outrank an encrypt setting that has not changed since they were
// saved; a changed setting outranks them, so that correcting the config is always enough.
func LoadKeyring(dir *datadir.Dir, file string, configured []byte, log hclog.Logger) (*memberlist.Keyring, error) {
	saved, err := readKeys(dir, file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("ignoring a damaged keyring file; the key in the config is used", "file", dir.Join(file))
	}
	if len(configured) == 0 {
		if len(saved) > 0 {
			log.Warn("GOSSIP IS NOT ENCRYPTED: there is a saved keyring, but encrypt is not set; set it to use the keyring", "file", dir.Join(file))
		}
		return nil, nil
	}
	origin, originFile := originOf(configured), file+OriginSuffix
	lastOrigin, _ := dir.ReadFile(originFile)
	known := slices.ContainsFunc(saved, func(k []byte) bool { return bytes.Equal(k, configured) })
	switch {
	case len(saved) > 0 && bytes.Equal(origin, lastOrigin):
		return memberlist.NewKeyring(saved, saved[0])
	case !known:
		if len(saved) > 0 {
			log.Warn("encrypt has changed, so it replaces the saved keyring", "file", dir.Join(file))
		}
		saved = nil
	}
	ring, err := memberlist.NewKeyring(saved, configured)
	if err != nil {
		return nil, err
	}
	// encoding/json writes each key in base64, which is serf's format.
	data, err := json.Marshal(ring.GetKeys())
	if err == nil {
		err = dir.WriteFile(file, data)
	}
	if err == nil {
		err = dir.WriteFile(originFile, origin)
	}
	if err != nil {
		log.Warn("cannot save the keyring", "error", err)
	}
	return ring, nil
}

func originOf(key []byte) []byte {
	sum := sha256.Sum256(key)
	return hex.AppendEncode(nil, sum[:8])
}

func readKeys(dir *datadir.Dir, file string) ([][]byte, error) {
	data, err := dir.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var encoded []string
	if err := json.Unmarshal(data, &encoded); err != nil {
		return nil, err
	}
	keys := make([][]byte, len(encoded))
	for i, text := range encoded {
		if keys[i], err = base64.StdEncoding.DecodeString(text); err != nil {
			return nil, err
		}
		if err := memberlist.ValidateKey(keys[i]); err != nil {
			return nil, err
		}
	}
	return keys, nil
}
