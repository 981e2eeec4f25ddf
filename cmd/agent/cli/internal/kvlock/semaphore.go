package kvlock

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/model"
)

// semaphore keeps a roster of holders in one key. Each contender also locks a key named after its
// session; a holder whose key has gone has died, and its slot is free.
type semaphore struct {
	client
	folder string
	limit  int
	// entered says that the contender's key has been written.
	entered bool
}

// roster is the value of the lock key.
type roster struct {
	Limit   int
	Holders map[string]bool
}

func (s *semaphore) read(ctx context.Context, query url.Values) ([]model.KVEntry, uint64, error) {
	query.Set("recurse", "")
	return s.get(ctx, s.folder, query)
}

// roster returns the living holders and the key that lists them, whose ModifyIndex is 0 if it is absent.
func (s *semaphore) roster(keys []model.KVEntry) (roster, model.KVEntry, error) {
	r, lock, alive := roster{Limit: s.limit}, model.KVEntry{Key: s.folder + lockName}, map[string]bool{}
	for _, e := range keys {
		if alive[e.Session] = true; e.Key == lock.Key {
			lock = e
		}
	}
	if lock.ModifyIndex != 0 && (lock.Flags != semaphoreFlags || len(lock.Value) > 0 && json.Unmarshal(lock.Value, &r) != nil) {
		return r, lock, fmt.Errorf("%s belongs to a plain lock or to something else; give the same -n as its other users, or another prefix", lock.Key)
	}
	if r.Limit != s.limit {
		return r, lock, fmt.Errorf("the semaphore at %s has %d slots, not %d; all of its users must give the same -n", lock.Key, r.Limit, s.limit)
	}
	if r.Holders == nil {
		r.Holders = map[string]bool{}
	}
	maps.DeleteFunc(r.Holders, func(session string, _ bool) bool { return !alive[session] })
	return r, lock, nil
}

func (s *semaphore) store(ctx context.Context, r roster, lock model.KVEntry) (bool, error) {
	value, err := json.Marshal(r)
	if err != nil {
		return false, err
	}
	return s.put(ctx, lock.Key, value, semaphoreFlags, "cas", strconv.FormatUint(lock.ModifyIndex, 10))
}

func (s *semaphore) try(ctx context.Context, keys []model.KVEntry) (taken, soon bool, err error) {
	r, lock, err := s.roster(keys)
	if err != nil || len(r.Holders) >= s.limit {
		return false, false, err
	}
	if s.entered, err = s.put(ctx, s.folder+s.session, nil, semaphoreFlags, "acquire", s.session); !s.entered {
		return false, true, err
	}
	r.Holders[s.session] = true
	taken, err = s.store(ctx, r, lock)
	return taken, true, err
}

func (s *semaphore) holds(keys []model.KVEntry) bool {
	r, _, err := s.roster(keys)
	return err == nil && r.Holders[s.session]
}

func (s *semaphore) release(ctx context.Context) error {
	if !s.entered {
		return nil
	}
	if err := s.api.Exec(ctx, apiclient.Request{Method: http.MethodDelete, Path: "/v1/kv/" + s.folder + s.session}); err != nil {
		return err
	}
	// The slot is free now. Tidying the roster may lose a race, since every writer tidies it.
	keys, _, err := s.read(ctx, url.Values{})
	if err != nil {
		return err
	}
	switch r, lock, foreign := s.roster(keys); {
	case foreign != nil || lock.ModifyIndex == 0:
	case len(r.Holders) == 0:
		err = s.deleteIfUnchanged(ctx, lock)
	default:
		_, err = s.store(ctx, r, lock)
	}
	return err
}
