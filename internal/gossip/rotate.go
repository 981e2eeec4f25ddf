package gossip

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/serf/serf"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Keyring lists or changes the keys of every member.
func (p *Pool) Keyring(q calls.KeyringRequest) (model.Keyring, error) {
	manager, opts := p.serf.KeyManager(), &serf.KeyRequestOptions{RelayFactor: q.RelayFactor}
	var resp *serf.KeyResponse
	var err error
	switch q.Op {
	case calls.KeyringList:
		resp, err = manager.ListKeysWithOptions(opts)
	case calls.KeyringInstall:
		resp, err = manager.InstallKeyWithOptions(q.Key, opts)
	case calls.KeyringUse:
		if err := p.checkInstalled(q.Key, opts); err != nil {
			return model.Keyring{}, err
		}
		resp, err = manager.UseKeyWithOptions(q.Key, opts)
	case calls.KeyringRemove:
		resp, err = manager.RemoveKeyWithOptions(q.Key, opts)
	default:
		return model.Keyring{}, rpc.Errorf(rpc.Invalid, "unknown keyring operation %.20q", q.Op)
	}
	if err != nil {
		return model.Keyring{}, withMessages(err, resp)
	}
	return model.Keyring{Keys: resp.Keys, PrimaryKeys: resp.PrimaryKeys, NumNodes: resp.NumNodes}, nil
}

// checkInstalled keeps a member that missed the install from being cut off by the switch.
func (p *Pool) checkInstalled(key string, opts *serf.KeyRequestOptions) error {
	resp, _ := p.serf.KeyManager().ListKeysWithOptions(opts)
	if have := resp.Keys[key]; have < resp.NumResp {
		return fmt.Errorf("the key is installed on %d of %d members; run 'agent keyring -install' with it first", have, resp.NumResp)
	}
	return nil
}

func withMessages(err error, resp *serf.KeyResponse) error {
	const most = 5
	var said []string
	for _, name := range slices.Sorted(maps.Keys(resp.Messages)) {
		if len(said) < most {
			said = append(said, name+": "+resp.Messages[name])
		}
	}
	if len(said) == 0 {
		return fmt.Errorf("%w; try again, since the operation is safe to repeat", err)
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(said, "; "))
}
