package retryjoin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// lookupGrace lets a provider that honours its deadline say what it was waiting for.
	lookupGrace = 200 * time.Millisecond

	maxMessageBytes = 1536
	maxSkipBytes    = 256
)

// Source is one checked retry_join entry. It is safe for concurrent use.
type Source struct {
	provider Provider
	shown    string
	identity string // holds secrets
	warnings []string
	static   bool
	port     uint16
	timeout  time.Duration
	secrets  *scrubber
	resolve  func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// asking is full while the provider runs, which a hung one does for longer than its look-up.
	asking chan struct{}
}

// Found is what a look-up found.
type Found struct {
	// Addrs are sorted and distinct.
	Addrs []netip.AddrPort
	// Skipped lists candidates that cannot be joined, and why.
	Skipped []Skip
	// Query says what was asked of whom.
	Query string
}

func newSource() *Source {
	return &Source{
		timeout: DefaultTimeout,
		secrets: &scrubber{},
		resolve: net.DefaultResolver.LookupNetIP,
		asking:  make(chan struct{}, 1),
	}
}

// String returns the entry with its secrets hidden.
func (s *Source) String() string { return s.shown }

// GoString keeps secrets out of %#v too.
func (s *Source) GoString() string { return s.shown }

// Warnings lists what was odd about the entry, but accepted.
func (s *Source) Warnings() []string { return slices.Clone(s.warnings) }

// Equal reports whether two entries say the same, secrets included, whatever their quoting and key order.
func (s *Source) Equal(other *Source) bool {
	if s == nil || other == nil {
		return s == other
	}
	return s.identity == other.identity
}

// WithPort returns the entry with another port for the addresses that have none, unless it says port= itself.
func (s *Source) WithPort(port uint16) *Source {
	other := *s
	other.port, other.identity = cmp.Or(s.port, port), fmt.Sprint(s.identity, " or port ", port)
	return &other
}

// Static reports whether the entry is a literal IP address, which costs nothing to look up.
func (s *Source) Static() bool { return s.static }

// Lookup asks the source once, and returns at its deadline whatever the provider does. An address
// without a port gets the entry's port=, or else defaultPort. Addresses may come with an error, when
// part of the look-up failed. Every error is an *Error, and finding nothing is one.
func (s *Source) Lookup(ctx context.Context, defaultPort uint16) (Found, error) {
	port := cmp.Or(s.port, defaultPort)
	limited, cancel := context.WithTimeout(context.WithValue(ctx, gossipPortKey{}, port), s.timeout)
	defer cancel()

	result, err := s.ask(limited)
	found, resolveErr := s.resolveAll(limited, result, port)
	if err = cmp.Or(err, resolveErr); err == nil && len(found.Addrs) == 0 {
		err = s.nothingFound(found)
	}

	clean := s.secrets.cleaner()
	found.Query = clean(found.Query, maxMessageBytes)
	for i, skip := range found.Skipped {
		found.Skipped[i] = Skip{Name: clean(skip.Name, maxSkipBytes), Why: clean(skip.Why, maxSkipBytes)}
	}
	if err == nil {
		return found, nil
	}

	failure, text := Error{}, err.Error()
	if known := (*Error)(nil); errors.As(err, &known) {
		failure = *known
	}
	failure.Reason = cmp.Or(failure.Reason, ReasonSourceFailed)
	if failure.Reason == ReasonSourceFailed && limited.Err() != nil && ctx.Err() == nil {
		text = fmt.Sprintf("timed out after %v: %s", s.timeout, text)
		failure.Hint = cmp.Or(failure.Hint, "check that the source is reachable from this host, or raise timeout=")
	}
	failure.Hint = clean(cmp.Or(failure.Hint, "check the source; `agent discover` runs an entry by itself"), maxMessageBytes)
	failure.Err = &scrubbedError{text: clean(text, maxMessageBytes), ended: limited.Err()}
	return found, &failure
}

// ask runs the provider on a goroutine of its own, so that a hang or a panic stays there.
func (s *Source) ask(ctx context.Context) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	select {
	case s.asking <- struct{}{}:
	case <-ctx.Done():
		return Result{}, errors.New("the previous look-up has not returned")
	}
	var result Result
	err := errors.New("the provider ended without an answer")
	done := make(chan struct{})
	go func() {
		defer func() {
			if r := recover(); r != nil {
				err = &Error{Hint: "this is a bug in the provider; please report it", Err: fmt.Errorf("the provider panicked: %v", r)}
			}
			<-s.asking
			close(done)
		}()
		result, err = s.provider.Lookup(ctx)
		if err != nil {
			_ = err.Error() // a nil or empty *Error panics here, where that is caught
		}
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
	}
	select {
	case <-done:
		return result, err
	case <-time.After(lookupGrace):
		return Result{}, errors.New("the source did not answer")
	}
}

func (s *Source) nothingFound(found Found) error {
	text := "no addresses from " + cmp.Or(found.Query, s.shown)
	hint := "check that the servers are running and that the entry matches them"
	if n := len(found.Skipped); n > 0 {
		text += fmt.Sprintf("; %d skipped (%s: %s)", n, found.Skipped[0].Name, found.Skipped[0].Why)
		hint = "every match was skipped; `agent discover` with this entry lists each, and why"
	}
	return &Error{Reason: ReasonNoAddresses, Hint: hint, Err: errors.New(text)}
}

// scrubbedError stands in for a provider's error, whose chain may hold secrets. It unwraps only to
// the context's error, if the look-up was cut short.
type scrubbedError struct {
	text  string
	ended error
}

func (e *scrubbedError) Error() string { return e.text }

func (e *scrubbedError) Unwrap() error { return e.ended }
