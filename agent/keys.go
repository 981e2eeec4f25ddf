package agent

import (
	"bytes"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
)

// keysAreGranted reports whether the gossip keys come from the cluster, and not from encrypt.
func keysAreGranted(c *config.Config) bool {
	return c.AutoConfig.Enabled || (len(c.ClusterSecrets) > 0 && len(c.Gossip.Key) == 0)
}

// loadKeys fills in a pool's keyring. It also returns the ring if the cluster may fill it.
func loadKeys(c *config.Config, dir *datadir.Dir, o *gossip.Options, log hclog.Logger) (granted *gossip.GrantedKeys, err error) {
	if c.Gossip.DisableKeyringFile {
		dir = datadir.Memory()
	}
	// A server has one file for each pool, so that its keys and their date outlast the coming and going of encrypt.
	file, first, secrets := lanKeyringFile, c.Gossip.Key, secretsOf(c)
	if o.WAN {
		file = wanKeyringFile
	} else if c.AutoConfig.Enabled {
		file = autoconfig.KeyringFile
	}
	o.KeyringFile = dir.Join(file)
	chosen := !keysAreGranted(c)
	// With a secret, an old config must not bring back a key that was rotated away.
	if chosen && (secrets == nil || !gossip.Rotated(dir, file)) {
		o.Keys.Ring, err = gossip.LoadKeyring(dir, file, first, log)
		if err == nil && secrets != nil {
			granted = gossip.GrantKeysTo(o.Keys.Ring, dir, file)
			granted.StartDating(first, true)
		}
		return granted, err
	}
	if secrets != nil && !chosen {
		first = secrets[0].GossipKey()
	}
	if granted, err = gossip.OpenGrantedKeys(dir, file, first); err != nil {
		return nil, err
	}
	if chosen && !bytes.Equal(granted.Ring.GetPrimaryKey(), first) {
		log.Warn("encrypt is ignored, since the keys have been rotated; remove it, and change keys with 'agent keyring'")
	}
	if err := granted.Save(); err != nil {
		log.Warn("cannot save the keyring", "error", err)
	}
	if secrets != nil {
		granted.StartDating(first, chosen)
	}
	o.Keys.Ring = granted.Ring
	return granted, nil
}
