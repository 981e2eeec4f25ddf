// Package restapi reads JSON from cloud APIs, and turns their failures into join reasons.
package restapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/safetext"
)

const (
	// MaxPageBytes is the size of the largest reply to one request.
	MaxPageBytes = 32 << 20

	maxPages     = 1000
	maxRedirects = 5
)

// NewClient returns a client that honours the proxy variables. It stays on the origin it was sent
// to, so that credentials do too, and holds no connection for long, since look-ups are rare.
func NewClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: 2 * time.Second},
		CheckRedirect: func(req *http.Request, via []*http.Request) error {
			if len(via) > maxRedirects || !SameOrigin(req.URL, via[0].URL) {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
}

// SameOrigin reports whether two URLs have the same scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	origin := func(u *url.URL) string {
		port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
		return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), port)
	}
	return origin(a) == origin(b)
}

// URL checks the URL that key gives, or else fallback.
func URL(args retryjoin.Args, key, fallback string) (*url.URL, error) {
	u, err := url.Parse(cmp.Or(args.Get(key), fallback))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%s must be a URL that starts with https:// or http://", key)
	}
	return u, nil
}

// Join returns base with a path and a query added. Each element stays one segment of the path.
func Join(base *url.URL, query url.Values, elements ...string) string {
	text := base.Scheme + "://" + base.Host + strings.TrimRight(base.EscapedPath(), "/")
	for _, element := range elements {
		if strings.Trim(element, ".") == "" {
			text += "/" + strings.Repeat("%2E", len(element))
		} else {
			text += "/" + url.PathEscape(element)
		}
	}
	if len(query) > 0 {
		text += "?" + query.Encode()
	}
	return text
}

// Caller makes one kind of request.
type Caller struct {
	Client *http.Client
	// Token is sent as a bearer token, if it is set.
	Token  string
	Header http.Header
	// Permission completes "grant …" in the hint of a refusal.
	Permission string
}

// Get returns the body of a successful reply, of at most limit bytes.
func (c Caller) Get(ctx context.Context, target string, limit int64) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, safetext.WithoutURL(err)
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", "muster")
	maps.Copy(req.Header, c.Header)
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	resp, err := c.Client.Do(req)
	if ReasonOf(err) != "" {
		return nil, safetext.WithoutURL(err)
	} else if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w", req.URL.Host, safetext.WithoutURL(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes)) // the status says enough without it
		return nil, statusError(req.URL.Host, resp, body, c.Permission)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return nil, fmt.Errorf("the reply from %s was cut off: %w", req.URL.Host, err)
	}
	if int64(len(body)) > limit {
		return nil, fmt.Errorf("the reply from %s is larger than %d bytes", req.URL.Host, limit)
	}
	return body, nil
}

// GetJSON decodes the reply to one request.
func GetJSON[T any](ctx context.Context, c Caller, target string) (T, error) {
	var reply T
	body, err := c.Get(ctx, target, MaxPageBytes)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		u, _ := url.Parse(target) // Get has parsed it
		return reply, fmt.Errorf("the reply from %s is not the JSON that this API sends: %w", u.Host, err)
	}
	return reply, nil
}

// Pages calls fetch with an empty cursor, and then with each that it returns until one is empty.
func Pages(fetch func(cursor string) (next string, err error)) error {
	seen := map[string]bool{}
	for cursor := ""; len(seen) < maxPages; {
		next, err := fetch(cursor)
		if err != nil || next == "" {
			return err
		}
		if seen[next] {
			return errors.New("the API keeps sending the same page")
		}
		seen[next], cursor = true, next
	}
	return fmt.Errorf("the API sent more than %d pages; narrow the query", maxPages)
}
