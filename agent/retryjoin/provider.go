package retryjoin

import (
	"context"
	"time"
)

// Provider finds addresses to join. It is asked afresh in every round, never concurrently, and must
// return when ctx ends. It may return addresses together with an error when part of a look-up failed.
type Provider interface {
	Lookup(ctx context.Context) (Result, error)
}

// Result is one look-up's answer.
type Result struct {
	// Addrs are IP addresses or host names, each with an optional port.
	Addrs []string
	// Skipped lists candidates that matched but cannot be joined.
	Skipped []Skip
	// Query says what was asked of whom, such as the filter and region. It explains an empty result.
	Query string
}

// Skip is a candidate that a provider left out.
type Skip struct {
	Name string
	Why  string
}

// Spec declares a provider: its name in join strings, its keys, and how to build it.
type Spec struct {
	Name string
	Keys []Key
	// New checks the arguments and builds the provider. It runs when the config is loaded, so it
	// must not use the network.
	New func(Args) (Provider, error)
	// Timeout is the default for timeout=. Zero means DefaultTimeout.
	Timeout time.Duration
	// Local marks a provider that join strings arriving through the HTTP API may not use at all.
	Local bool
}

// Key is one key of a join string. The keys port and timeout belong to every provider.
type Key struct {
	// Name ending in a colon, such as "tag:", declares a family of keys: tag:Env=prod tag:App=db.
	Name     string
	Required bool
	// Secret values are redacted everywhere, and may also be given as NAME_file=PATH or NAME_env=VARIABLE.
	Secret bool
	// Local marks a key that reads a local file or decides where credentials are sent. Join strings
	// that arrive through the HTTP API may not use it.
	Local bool
	// Env is the variable read when the key is absent.
	Env string
	// Values lists the allowed values. Empty allows any.
	Values []string
	// Mistakes are other providers' names for this key, which draw a suggestion of this one.
	Mistakes []string
}

// DefaultTimeout bounds one look-up unless the provider or the join string says otherwise.
const DefaultTimeout = 10 * time.Second

type gossipPortKey struct{}

// GossipPort returns the port that an address without one will get in the look-up that ctx belongs
// to. A provider needs it only to translate that port, as from a container's to its host's.
func GossipPort(ctx context.Context) uint16 {
	port, _ := ctx.Value(gossipPortKey{}).(uint16)
	return port
}

// Error is a look-up failure whose cause is known. Any other error counts as ReasonSourceFailed.
type Error struct {
	Reason Reason
	// Hint is the next thing for the operator to do, such as the permission to grant.
	Hint string
	// RetryAfter is how long the service asked callers to stay away, if it said.
	RetryAfter time.Duration
	Err        error
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }
