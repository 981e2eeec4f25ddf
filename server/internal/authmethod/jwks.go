package authmethod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	// refetchGap is the least time between two fetches, whatever callers send.
	refetchGap = 5 * time.Second
	// keysFreshFor bounds how long a key outlives its withdrawal, and keysUsableFor the same while the issuer is down.
	keysFreshFor  = 5 * time.Minute
	keysUsableFor = time.Hour
	maxKeys       = 256
)

// keySet is one fetch's result.
type keySet struct {
	keys []jose.JSONWebKey
	// issuer is set by discovery.
	issuer  string
	fetched time.Time
}

// remoteKeys are an issuer's published keys.
type remoteKeys struct {
	client    *http.Client
	url       string
	discovery bool

	mu    sync.Mutex
	set   keySet
	err   error
	tried time.Time
	// fetching is closed when the fetch in progress ends.
	fetching chan struct{}
}

func (r *remoteKeys) setting() string {
	if r.discovery {
		return "OIDCDiscoveryURL"
	}
	return "JWKSURL"
}

// current returns the keys, after a fetch if they are old or if one is missing.
func (r *remoteKeys) current(ctx context.Context, missing bool) (keySet, error) {
	if done := r.refresh(missing); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return keySet{}, withoutAddress(ctx.Err())
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil && (missing || time.Since(r.set.fetched) >= keysUsableFor) {
		return keySet{}, r.err
	}
	return r.set, nil
}

// refresh starts a fetch if one is due, and returns what the caller should wait for, if anything.
func (r *remoteKeys) refresh(missing bool) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	age := time.Since(r.set.fetched)
	if !missing && age < keysFreshFor {
		return nil
	}
	if r.fetching == nil && time.Since(r.tried) >= refetchGap {
		r.fetching = make(chan struct{})
		go r.run()
	}
	// In a known outage, those whom the old keys serve do not wait.
	if !missing && r.err != nil && age < keysUsableFor {
		return nil
	}
	return r.fetching
}

// run outlives the caller that started it, since others may be waiting. The client bounds its time.
func (r *remoteKeys) run() {
	set, err := r.fetch()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err, r.tried = err, time.Now(); err == nil {
		r.set, r.set.fetched = set, r.tried
	}
	close(r.fetching)
	r.fetching = nil
}

func (r *remoteKeys) fetch() (set keySet, err error) {
	address := r.url
	if r.discovery {
		var provider struct {
			Issuer string `json:"issuer"`
			Keys   string `json:"jwks_uri"`
		}
		base := strings.TrimSuffix(r.url, "/")
		switch err := getJSON(r.client, base+"/.well-known/openid-configuration", &provider); {
		case err != nil:
			return set, err
		case strings.TrimSuffix(provider.Issuer, "/") != base:
			return set, errors.New("its issuer differs from the URL; set JWKSURL and BoundIssuer instead")
		case strings.HasPrefix(base, "https:") && !strings.HasPrefix(provider.Keys, "https:"):
			return set, errors.New("its jwks_uri is not https")
		}
		address, set.issuer = provider.Keys, provider.Issuer
	}
	var published struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := getJSON(r.client, address, &published); err != nil {
		return set, err
	}
	if published.Keys == nil || len(published.Keys) > maxKeys {
		return set, fmt.Errorf("its answer is not a key set of at most %d keys", maxKeys)
	}
	// A key of an unknown kind must not spoil the others. A symmetric one, being published, is no secret.
	for _, text := range published.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Valid() && key.Use != "enc" {
			set.keys = append(set.keys, key)
		}
	}
	return set, nil
}

func getJSON[T any](client *http.Client, address string, into *T) error {
	req, err := http.NewRequest(http.MethodGet, address, nil)
	if err != nil {
		return errors.New("its URL is malformed")
	}
	switch got, err := exchange(client, req); {
	case err != nil:
		return err
	case got.status != http.StatusOK:
		return fmt.Errorf("it answered with status %d", got.status)
	case json.Unmarshal(got.body, into) != nil:
		return errors.New("its answer is not the expected JSON")
	}
	return nil
}
