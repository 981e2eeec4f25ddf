package restapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/oauth2"

	"example.com/muster/agent/retryjoin"
)

// MetadataTimeout is the most that a silent metadata service may cost.
const MetadataTimeout = 2500 * time.Millisecond

// NewMetadataClient returns a client for a link-local metadata service, which no proxy can reach.
// When it gets no answer in time, its error carries retryjoin.ReasonMetadataUnreachable and hint.
func NewMetadataClient(timeout time.Duration, hint string) *http.Client {
	return &http.Client{
		Transport:     metadataTransport{&http.Transport{DisableKeepAlives: true}, timeout, hint},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type metadataTransport struct {
	next    http.RoundTripper
	timeout time.Duration
	hint    string
}

func (t metadataTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), t.timeout)
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("it is silent (%w)", ctx.Err())
		}
		cancel()
		return nil, t.unreachable(req, err)
	}
	context.AfterFunc(ctx, cancel) // the deadline goes on covering the body
	return resp, nil
}

func (t metadataTransport) unreachable(req *http.Request, err error) error {
	return &retryjoin.Error{
		Reason: retryjoin.ReasonMetadataUnreachable,
		Hint:   t.hint,
		Err:    fmt.Errorf("the metadata service at %s is unreachable: %w", req.URL.Host, err),
	}
}

// TokenCache keeps an OAuth token from one look-up to the next. The zero value is empty.
type TokenCache struct {
	token *oauth2.Token
}

// Get returns the kept token while it is valid, and otherwise one from fetch. OAuth calls made with
// the context that fetch receives use client and end with ctx. hint explains a refused login.
func (c *TokenCache) Get(ctx context.Context, client *http.Client, hint string, fetch func(context.Context) (*oauth2.Token, error)) (string, error) {
	if c.token.Valid() {
		return c.token.AccessToken, nil
	}
	bound := *client
	bound.Transport = boundTransport{ctx, client.Transport}
	token, err := fetch(context.WithValue(ctx, oauth2.HTTPClient, &bound))
	if refusal := (*oauth2.RetrieveError)(nil); errors.As(err, &refusal) {
		failure := statusError(refusal.Response.Request.URL.Host, refusal.Response, refusal.Body, "")
		if refusal.Response.StatusCode/100 == 4 && failure.Reason != retryjoin.ReasonThrottled {
			failure.Reason, failure.Hint = retryjoin.ReasonAccessDenied, hint
		}
		err = failure
	}
	if err == nil && token.AccessToken == "" {
		err = errors.New("the reply holds none")
	}
	if err != nil {
		return "", fmt.Errorf("get an access token: %w", err)
	}
	c.token = token
	return token.AccessToken, nil
}

// ForgetIfRefused drops the token when err says that it was not accepted.
func (c *TokenCache) ForgetIfRefused(err error) {
	if ReasonOf(err) == retryjoin.ReasonAccessDenied {
		c.token = nil
	}
}

// boundTransport gives a context to requests that the OAuth library makes without one.
type boundTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t boundTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.next.RoundTrip(req.WithContext(t.ctx))
}
