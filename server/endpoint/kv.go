package endpoint

import (
	"cmp"
	"context"
	"errors"
	"unicode/utf8"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// KVOptions configure the KV store. Zero limits take their defaults.
type KVOptions struct {
	// MaxValueSize is limits.kv_max_value_size.
	MaxValueSize int64
	// KeyListPolicy is acl.enable_key_list_policy: listing a prefix needs the list level on it.
	KeyListPolicy bool
}

// RegisterKV adds the KV calls.
func RegisterKV(d *dispatch.Dispatcher, o KVOptions) {
	dispatch.Read(d, calls.KVGet, dispatch.Needs(func(key string) acl.Need { return acl.Read(acl.Key, key) }),
		func(c *dispatch.Context, key string) (*model.KVEntry, uint64, error) {
			e, index := state.KVGet(c.View, key)
			return e, index, nil
		})

	dispatch.List(d, calls.KVList, dispatch.Check(o.mayList), kvSharing(),
		func(c *dispatch.Context, prefix string) ([]*model.KVEntry, uint64, error) {
			c.Visit(state.CountKeys(c.View, prefix))
			entries, index := state.KVList(c.View, prefix, keyVisibleTo(c))
			return entries, index, nil
		})

	mayListKeys := func(c *dispatch.Context, q calls.KVKeysRequest) error { return o.mayList(c, q.Prefix) }
	coversKeys := func(q calls.KVKeysRequest) []acl.Need { return []acl.Need{readTree(acl.Key, q.Prefix)} }
	dispatch.List(d, calls.KVKeys, dispatch.Check(mayListKeys), dispatch.Sharing[calls.KVKeysRequest, string]{Covers: coversKeys},
		func(c *dispatch.Context, q calls.KVKeysRequest) ([]string, uint64, error) {
			c.Visit(state.CountTombstones(c.View, q.Prefix))
			keys, index := state.KVKeys(c.View, q.Prefix, q.Separator, keyVisibleTo(c))
			return keys, index, nil
		})

	mayListChanges := func(c *dispatch.Context, q calls.KVChangesRequest) error { return o.mayList(c, q.Prefix) }
	dispatch.List(d, calls.KVChanges, dispatch.Check(mayListChanges), dispatch.Sharing[calls.KVChangesRequest, model.KVChange]{}, kvChanges)

	dispatch.Write(d, calls.KVApply, dispatch.Needs(kvWriteNeed),
		func(ctx context.Context, c *dispatch.Context, op model.KVOp) (bool, error) {
			if !op.Verb.Writes() {
				return false, rpc.Errorf(rpc.Invalid, "unknown KV verb %.40q", op.Verb)
			}
			if err := o.validate(op); err != nil {
				return false, err
			}
			return state.KVApply.Run(ctx, c.Log, op)
		})
}

func keyVisibleTo(c *dispatch.Context) func(key string) bool {
	return func(key string) bool { return c.Sees(acl.Read(acl.Key, key)) }
}

func kvWriteNeed(op model.KVOp) acl.Need {
	if op.Verb == model.KVDeleteTree {
		return acl.WriteTree(acl.Key, op.Key)
	}
	return acl.Write(acl.Key, op.Key)
}

func (o KVOptions) mayList(c *dispatch.Context, prefix string) error {
	if !o.KeyListPolicy {
		return nil
	}
	return acl.Require(c.Authz, acl.List(prefix))
}

func (o KVOptions) validate(op model.KVOp) error {
	if op.Key == "" && op.Verb != model.KVDeleteTree && op.Verb != model.KVGetTree {
		return errors.New("Must provide key") //nolint:staticcheck // Consul's text.
	}
	// JSON could not give such a key back, so a listing or an export would silently rename it.
	if op.Verb.Writes() && !utf8.ValidString(op.Key) {
		return rpc.Errorf(rpc.Invalid, "the key %.200q is not valid UTF-8; encode it as UTF-8 before percent-encoding it", op.Key)
	}
	if most := cmp.Or(o.MaxValueSize, model.DefaultKVMaxValueSize); int64(len(op.Value)) > most {
		return rpc.Errorf(rpc.TooLarge, "Value for key %.200q is too large (%d > %d bytes); see limits.kv_max_value_size on the servers",
			op.Key, len(op.Value), most)
	}
	return nil
}
