package agent

import (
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
	file, grantedFile := lanKeyringFile, autoconfig.KeyringFile
	if o.WAN {
		file, grantedFile = wanKeyringFile, autoconfig.WANKeyringFile
	}
	if !keysAreGranted(c) {
		o.KeyringFile = dir.Join(file)
		o.Keys.Ring, err = gossip.LoadKeyring(dir, file, c.Gossip.Key, log)
		if err == nil && len(c.ClusterSecrets) > 0 {
			granted = gossip.GrantKeysTo(o.Keys.Ring, dir, file)
			granted.StartDating(c.Gossip.Key)
		}
		return granted, err
	}
	seed := c.Gossip.Key
	if set := secretsOf(c); set != nil {
		seed = set[0].GossipKey()
	}
	if granted, err = gossip.OpenGrantedKeys(dir, grantedFile, seed); err != nil {
		return nil, err
	}
	if err := granted.Save(); err != nil {
		log.Warn("cannot save the keyring", "error", err)
	}
	granted.StartDating(seed)
	o.KeyringFile, o.Keys.Ring = dir.Join(grantedFile), granted.Ring
	return granted, nil
}
