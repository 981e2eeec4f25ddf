package restapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"example.com/muster/agent/retryjoin"
)

const (
	maxErrorBytes = 64 << 10
	// A mistaken Retry-After must not silence a source for days.
	maxRetryAfter = 5 * time.Minute

	// ThrottledHint is the hint that goes with retryjoin.ReasonThrottled.
	ThrottledHint = "the agent backs off by itself; if this lasts, raise retry_interval or the API's quota"
)

// StatusError is a reply that is not a success.
type StatusError struct {
	Code int
	text string
}

func (e *StatusError) Error() string { return e.text }

// HasStatus reports whether err stems from a reply with that status code.
func HasStatus(err error, code int) bool {
	var status *StatusError
	return errors.As(err, &status) && status.Code == code
}

// ReasonOf returns the reason that err carries, if any.
func ReasonOf(err error) retryjoin.Reason {
	if known := (*retryjoin.Error)(nil); errors.As(err, &known) {
		return known.Reason
	}
	return ""
}

func statusError(host string, resp *http.Response, body []byte, permission string) *retryjoin.Error {
	code := resp.StatusCode
	text := fmt.Sprintf("%s answered %d %s", host, code, http.StatusText(code))
	if message := apiMessage(body); message != "" {
		text += ": " + message
	}
	failure := &retryjoin.Error{
		Reason:     retryjoin.ReasonSourceFailed,
		RetryAfter: RetryAfter(resp.Header),
		Err:        &StatusError{Code: code, text: text},
	}
	switch {
	// Google reports its rate limits with 403.
	case code == http.StatusTooManyRequests,
		code == http.StatusForbidden && strings.Contains(strings.ToLower(string(body)), "ratelimitexceeded"):
		failure.Reason, failure.Hint = retryjoin.ReasonThrottled, ThrottledHint
	case code == http.StatusUnauthorized:
		failure.Reason = retryjoin.ReasonAccessDenied
		failure.Hint = "the credentials are missing, wrong or expired; use ones that have " + permission
	case code == http.StatusForbidden:
		failure.Reason, failure.Hint = retryjoin.ReasonAccessDenied, "grant "+permission
	case code/100 == 3:
		failure.Hint = "redirects to another scheme, host or port are not followed; give the final URL"
	case code/100 == 4:
		failure.Hint = "check the names and selectors in the join string"
	default:
		failure.Hint = "the service is failing; the agent keeps trying"
	}
	return failure
}

// apiMessage finds the explanation in the error formats of the APIs in use. Any other body is left
// out: nothing says what it holds.
func apiMessage(body []byte) string {
	var reply struct {
		Message     string
		Description string `json:"error_description"`
		Error       struct{ Message string }
	}
	_ = json.Unmarshal(body, &reply) // a field of another type is passed over
	return cmp.Or(reply.Message, reply.Error.Message, reply.Description)
}

// RetryAfter reads how long a reply asks callers to stay away.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	var wait time.Duration
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(value); err == nil {
		wait = time.Until(at)
	}
	return min(max(wait, 0), maxRetryAfter)
}
