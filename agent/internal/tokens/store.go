// Package tokens holds the ACL tokens that the agent itself uses.
package tokens

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/notify"
)

// File is where tokens set through the API are kept, in the data directory.
const File = "agent-tokens.json"

// Kind names a token as the API does.
type Kind string

// The kinds of token.
const (
	Default      Kind = "default"
	Agent        Kind = "agent"
	DNS          Kind = "dns"
	Replication  Kind = "replication"
	Recovery     Kind = "agent_recovery"
	Registration Kind = "config_file_service_registration"
)

// KindOf understands the names that earlier versions of Consul used too.
func KindOf(name string) (Kind, bool) {
	switch kind := Kind(name); kind {
	case Default, Agent, DNS, Replication, Recovery, Registration:
		return kind, true
	case "acl_token":
		return Default, true
	case "acl_agent_token":
		return Agent, true
	case "acl_replication_token":
		return Replication, true
	case "agent_master", "acl_agent_master_token":
		return Recovery, true
	}
	return "", false
}

// Config holds the configured tokens.
type Config map[Kind]string

// override is a token set through the API.
type override struct {
	Token string
	// Replaces is the digest of the configured token at the time. A different one outranks the override.
	Replaces string
}

func digest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Store is safe for concurrent use.
type Store struct {
	dir    *datadir.Dir
	logger hclog.Logger
	// inForce is read on every request, and so without the lock.
	inForce atomic.Pointer[Config]

	mu        sync.Mutex
	config    Config
	granted   Config
	overrides map[Kind]override
	changed   notify.Signal
}

// New returns a Store. dir is nil unless acl.enable_token_persistence is set.
// A damaged file is reported and ignored, so that the configured tokens still work.
func New(config Config, dir *datadir.Dir, logger hclog.Logger) *Store {
	s := &Store{dir: dir, logger: logger, overrides: map[Kind]override{}}
	s.inForce.Store(&Config{})
	if dir != nil {
		var saved map[Kind]override
		data, err := dir.ReadFile(File)
		// A JSON error could quote part of a secret.
		if err == nil && json.Unmarshal(data, &saved) != nil {
			saved, err = nil, errors.New("the file is damaged")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			logger.Warn("ignoring the saved ACL tokens; set them again with 'agent acl set-agent-token'", "file", dir.Join(File), "error", err)
		}
		if maps.Copy(s.overrides, saved); errors.Is(err, fs.ErrNotExist) && dir.Consul() != "" {
			s.takeOver(config)
		}
	}
	s.Reload(config)
	return s
}

// Reload takes the configured tokens. One that has changed replaces a token set through the API.
func (s *Store) Reload(config Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config = maps.Clone(config)
	before := len(s.overrides)
	for kind, o := range s.overrides {
		if config[kind] != "" && digest(config[kind]) != o.Replaces {
			s.logger.Info("the configured ACL token has changed, and replaces the one set through the API", "token", kind)
			delete(s.overrides, kind)
		}
	}
	if len(s.overrides) != before {
		if err := s.save(s.overrides); err != nil {
			s.logger.Warn("the replaced ACL token is still on disk", "error", err)
		}
	}
	s.publish()
}

// Set replaces a token. If it cannot be saved, nothing changes.
func (s *Store) Set(kind Kind, token string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := maps.Clone(s.overrides)
	next[kind] = override{Token: token, Replaces: digest(s.config[kind])}
	if err := s.save(next); err != nil {
		return fmt.Errorf("saving the token: %w", err)
	}
	s.overrides = next
	s.logger.Info("ACL token set through the API", "token", kind, "saved", s.dir != nil)
	s.publish()
	return nil
}

// Grant replaces the tokens that come from the cluster. They stand in for those that the operator has not set.
func (s *Store) Grant(granted Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = granted
	s.publish()
}

func (s *Store) save(overrides map[Kind]override) error {
	if s.dir == nil {
		return nil
	}
	data, err := json.Marshal(overrides)
	if err != nil {
		return err
	}
	return s.dir.WriteFile(File, data)
}

func (s *Store) publish() {
	next := Config{}
	maps.Copy(next, s.config)
	for kind, token := range s.granted {
		next[kind] = cmp.Or(next[kind], token)
	}
	for kind, o := range s.overrides {
		next[kind] = o.Token
	}
	if !maps.Equal(next, *s.inForce.Swap(&next)) {
		s.changed.Fire()
	}
}

// Changed returns a channel that is closed at the next change to any token.
func (s *Store) Changed() <-chan struct{} { return s.changed.C() }

func (s *Store) get(kind Kind) string { return (*s.inForce.Load())[kind] }

// Default is for API requests that bring no token.
func (s *Store) Default() string { return s.get(Default) }

// Agent is for the agent's own calls. It falls back on Default.
func (s *Store) Agent() string { return cmp.Or(s.get(Agent), s.Default()) }

// DNS is for DNS look-ups. It falls back on Default.
func (s *Store) DNS() string { return cmp.Or(s.get(DNS), s.Default()) }

// Registration is for services and checks in config files that name no token. It falls back on Default.
func (s *Store) Registration() string { return cmp.Or(s.get(Registration), s.Default()) }

// Replication is what a secondary datacenter reads the primary's ACLs with.
func (s *Store) Replication() string { return s.get(Replication) }

// Recovery opens this agent's own routes when no server can be asked.
func (s *Store) Recovery() string { return s.get(Recovery) }
