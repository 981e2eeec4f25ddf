// Package apiclient calls an agent's HTTP API, for the command line.
package apiclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"example.com/muster/internal/textenc"
)

// Options say which agent to call and how.
type Options struct {
	// Addr is host:port, with an optional http://, https:// or unix:// in front.
	Addr string
	// HTTPS applies when Addr has no scheme.
	HTTPS      bool
	SkipVerify bool
	CAFiles    []string
	CertFile   string
	KeyFile    string
	ServerName string
	Token      string
	// Query is added to every request.
	Query url.Values
}

// Client is a connection to one agent.
type Client struct {
	opts Options
	base url.URL
	http *http.Client
}

// New checks the options and returns a Client. It does not connect.
func New(o Options) (*Client, error) {
	scheme, host, ok := strings.Cut(o.Addr, "://")
	if !ok {
		if scheme, host = "http", o.Addr; o.HTTPS {
			scheme = "https"
		}
	}
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{DialContext: dialer.DialContext, Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 16}
	base := url.URL{Scheme: scheme, Host: strings.TrimSuffix(host, "/")}
	switch scheme {
	case "http":
	case "https":
		var err error
		if transport.TLSClientConfig, err = tlsConfig(o); err != nil {
			return nil, err
		}
	case "unix":
		base = url.URL{Scheme: "http", Host: "localhost"}
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", host)
		}
	default:
		return nil, fmt.Errorf("the agent's address has the scheme %q; use http://, https:// or unix://", scheme)
	}
	return &Client{opts: o, base: base, http: &http.Client{Transport: transport}}, nil
}

const maxPEM = 4 << 20

func tlsConfig(o Options) (*tls.Config, error) {
	cfg := &tls.Config{ServerName: o.ServerName, InsecureSkipVerify: o.SkipVerify, MinVersion: tls.VersionTLS12}
	for _, file := range o.CAFiles {
		pem, err := textenc.ReadFile(file, maxPEM)
		if err != nil {
			return nil, fmt.Errorf("reading the CA: %w", err)
		}
		if cfg.RootCAs == nil {
			cfg.RootCAs = x509.NewCertPool()
		}
		if !cfg.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return nil, fmt.Errorf("%s holds no PEM certificate", file)
		}
	}
	if o.CertFile == "" && o.KeyFile == "" {
		return cfg, nil
	}
	certPEM, certErr := textenc.ReadFile(o.CertFile, maxPEM)
	keyPEM, keyErr := textenc.ReadFile(o.KeyFile, maxPEM)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("reading -client-cert and -client-key: %w", err)
	}
	cert, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	cfg.Certificates = []tls.Certificate{cert}
	return cfg, err
}

// Request is one API call. Path is not escaped.
type Request struct {
	Method string
	Path   string
	Query  url.Values
	Body   io.Reader
}

// StatusError is a reply other than 200.
type StatusError struct {
	Status int
	Body   string
	// Index is the reply's X-Consul-Index, which a 404 for a key has too.
	Index uint64
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("Unexpected response code: %d (%s)", e.Status, e.Body)
}

// IsStatus reports whether err is a reply with this status.
func IsStatus(err error, status int) bool {
	e, ok := errors.AsType[*StatusError](err)
	return ok && e.Status == status
}

// UnreachableError means that the agent gave no reply.
type UnreachableError struct {
	Addr string
	Err  error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("no answer from the agent at %s (%v); check that it runs, or point -http-addr or CONSUL_HTTP_ADDR at it", e.Addr, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

// RoundTrip sends req to the agent, whatever host it names, with the client's token and parameters.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host = c.base.Scheme, c.base.Host, ""
	query := url.Values{}
	maps.Copy(query, c.opts.Query)
	maps.Copy(query, req.URL.Query())
	req.URL.RawQuery = query.Encode()
	if c.opts.Token != "" && req.Header.Get("X-Consul-Token") == "" {
		req.Header.Set("X-Consul-Token", c.opts.Token)
	}
	resp, err := c.http.Transport.RoundTrip(req)
	if err != nil {
		return nil, &UnreachableError{Addr: c.opts.Addr, Err: err}
	}
	return resp, nil
}

// Do sends the request and returns a 200 reply, whose body the caller closes. Any other is a StatusError.
func (c *Client) Do(ctx context.Context, r Request) (*http.Response, error) {
	target := url.URL{Scheme: "http", Host: "agent", Path: r.Path, RawQuery: r.Query.Encode()}
	req, err := http.NewRequestWithContext(ctx, r.Method, target.String(), r.Body)
	if err != nil {
		return nil, err
	}
	resp, err := c.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusOK {
		return resp, err
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	return nil, &StatusError{Status: resp.StatusCode, Body: strings.TrimSpace(string(body)), Index: indexOf(resp)}
}

func indexOf(resp *http.Response) uint64 {
	index, _ := strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	return index
}

// Exec sends the request and discards the reply.
func (c *Client) Exec(ctx context.Context, r Request) error {
	resp, err := c.Do(ctx, r)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.Body.Close()
}

// Call sends the request and returns its JSON reply and index.
func Call[R any](ctx context.Context, c *Client, r Request) (R, uint64, error) {
	var out R
	resp, err := c.Do(ctx, r)
	if err != nil {
		return out, 0, err
	}
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&out); err != nil {
		return out, 0, fmt.Errorf("the reply from %s is not the JSON expected: %w", c.opts.Addr, err)
	}
	return out, indexOf(resp), nil
}

// Get is Call for a plain read.
func Get[R any](ctx context.Context, c *Client, path string, query url.Values) (R, error) {
	out, _, err := Call[R](ctx, c, Request{Method: http.MethodGet, Path: path, Query: query})
	return out, err
}

// JSON returns v as a request body. It panics on a type that JSON cannot hold, which is a bug in the caller.
func JSON[T any](v T) io.Reader {
	body, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return bytes.NewReader(body)
}
