package rpc

import (
	"errors"
	"fmt"
)

// Code classifies an error. The numbers travel on the wire: only append.
type Code uint8

const (
	// Internal is any error without a better code. Consul answers many caller mistakes this way too.
	Internal Code = iota
	// Invalid means that the request is malformed.
	Invalid
	// Denied means that ACLs refuse the request, or that its token is unknown.
	Denied
	// NotFound means that the thing named does not exist.
	NotFound
	// TooLarge means that the request is past a size limit.
	TooLarge
	// RateLimited means that the request is past a rate limit.
	RateLimited
	// Disabled means that the request needs ACLs and they are off.
	Disabled
	// NoLeader means that no leader took the request. It had no effect.
	NoLeader
	// Unreachable means that no server took the request. It had no effect.
	Unreachable
	// Interrupted means that the answer was lost. A write may or may not have been applied.
	Interrupted
	// Conflict means that the request clashes with the present state.
	Conflict
	// Unsupported means that Muster lacks the feature or the method.
	Unsupported
	// LeaderLimited is RateLimited for a request that no other server could have answered.
	LeaderLimited
	// Gone means that the request asks about a past that is no longer known.
	Gone
	// Forgotten means that this copy of an identified write had no effect, and that the servers cannot vouch for any other.
	Forgotten
)

// Error is a failure whose code and text survive the trip between agents.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf builds an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// ErrNoLeader has the text that Consul's clients match.
var ErrNoLeader error = &Error{Code: NoLeader, Message: "No cluster leader"}

// CodeOf returns the code of err, which must not be nil.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return Internal
}

// Is reports whether err carries the code.
func Is(err error, code Code) bool { return err != nil && CodeOf(err) == code }

// Shed reports whether the request was turned away for load. It had no effect, and its sender should slow down.
func Shed(err error) bool { return Is(err, RateLimited) || Is(err, LeaderLimited) }

// Retryable reports whether req may be sent again after err, with some hope of another outcome.
func Retryable(req *Request, err error) bool {
	return Is(err, NoLeader) || Is(err, Unreachable) || ((!req.Write || req.Identified()) && Is(err, Interrupted))
}
