package kvlock

import (
	"context"
	"fmt"
	"net/url"

	"example.com/muster/internal/model"
)

// Consul's clients mark their keys with these flags, so that a lock and a semaphore never share a prefix.
const (
	lockFlags      = 0x2ddccbc058a50c18
	semaphoreFlags = 0xe0f69a2baa414de0

	lockName = ".lock"
)

// mutex is held by the session that has acquired its key.
type mutex struct {
	client
	key string
}

func (m *mutex) read(ctx context.Context, query url.Values) ([]model.KVEntry, uint64, error) {
	return m.get(ctx, m.key, query)
}

func (m *mutex) try(ctx context.Context, keys []model.KVEntry) (taken, soon bool, err error) {
	switch {
	case len(keys) == 0:
	case keys[0].Flags != lockFlags:
		return false, false, fmt.Errorf("%s belongs to a semaphore or to something else; give the same -n as its other users, or another prefix", m.key)
	case keys[0].Session != "":
		return m.holds(keys), false, nil
	}
	taken, err = m.put(ctx, m.key, nil, lockFlags, "acquire", m.session)
	return taken, true, err
}

func (m *mutex) holds(keys []model.KVEntry) bool {
	return len(keys) == 1 && keys[0].Session == m.session
}

func (m *mutex) release(ctx context.Context) error {
	if released, err := m.put(ctx, m.key, nil, lockFlags, "release", m.session); !released {
		return err
	}
	keys, _, err := m.read(ctx, url.Values{})
	if len(keys) == 0 || keys[0].Session != "" {
		return err
	}
	return m.deleteIfUnchanged(ctx, keys[0])
}
