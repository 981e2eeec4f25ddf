package authmethod

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/pki"
)

const (
	callTimeout = 5 * time.Second
	maxReply    = 1 << 20
)

// newClient returns a client that follows no redirect. With no CA it trusts the system's.
func newClient(setting, caPEM string) (*http.Client, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caPEM != "" {
		certs, err := pki.ParseCertificates(caPEM)
		if err != nil {
			return nil, fmt.Errorf("%s must hold certificates in PEM: %w", setting, err)
		}
		config.RootCAs = x509.NewCertPool()
		for _, cert := range certs {
			config.RootCAs.AddCert(cert)
		}
	}
	return &http.Client{
		Timeout:       callTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, TLSHandshakeTimeout: callTimeout, DisableCompression: true,
			MaxIdleConns: 16, MaxIdleConnsPerHost: 8, IdleConnTimeout: 10 * time.Second, MaxResponseHeaderBytes: 64 << 10,
		},
	}, nil
}

func parseURL(setting, text string, schemes ...string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil || !slices.Contains(schemes, u.Scheme) {
		return nil, fmt.Errorf("%s must be a URL that begins with %s://, and holds no password", setting, strings.Join(schemes, ":// or "))
	}
	return u, nil
}

// reply is an answer that is neither a redirect nor too long.
type reply struct {
	status      int
	contentType string
	body        []byte
}

func exchange(client *http.Client, req *http.Request) (reply, error) {
	resp, err := client.Do(req)
	if err != nil {
		return reply{}, withoutAddress(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	switch {
	case resp.StatusCode/100 == 3:
		return reply{}, errors.New("it answered with a redirect, which is not followed; configure the final URL")
	case err != nil:
		return reply{}, withoutAddress(err)
	case len(body) > maxReply:
		return reply{}, fmt.Errorf("its answer is longer than %d bytes", maxReply)
	}
	return reply{resp.StatusCode, resp.Header.Get("Content-Type"), body}, nil
}

// withoutAddress keeps the kind of a network fault, and drops the names and any words of the peer's.
func withoutAddress(err error) error {
	if failed, ok := errors.AsType[*os.SyscallError](err); ok {
		return failed.Err
	}
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.As(err, new(*net.DNSError)):
		return errors.New("its name does not resolve")
	case timeout != nil && timeout.Timeout():
		return errors.New("it did not answer in time")
	case errors.As(err, new(x509.HostnameError)):
		return errors.New("its certificate is for another name")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("its certificate has expired or is not from a trusted CA")
	case errors.Is(err, http.ErrSchemeMismatch):
		return errors.New("it does not speak TLS")
	}
	return errors.New("the connection broke, or the answer was not HTTP")
}
