// Package httplist fetches a JSON array of addresses from a URL: provider=http.
//
// It is meant for outside programs that choose which providers to link.
package httplist

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/internal/addrlist"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
	"example.com/muster/internal/textenc"
)

const maxCABytes = 4 << 20

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "http",
		Keys: []retryjoin.Key{
			{Name: "url", Required: true, Local: true, Mistakes: []string{"endpoint", "address"}},
			{Name: "bearer_token", Secret: true, Mistakes: []string{"token", "api_token", "auth_token", "bearer"}},
			{Name: "ca_file", Local: true, Mistakes: []string{"ca", "ca_cert", "cacert"}},
		},
		New: newProvider,
	}
}

type provider struct {
	args retryjoin.Args
	url  *url.URL
}

func newProvider(args retryjoin.Args) (retryjoin.Provider, error) {
	u, err := restapi.URL(args, "url", "")
	if err != nil {
		return nil, err
	}
	if u.Scheme == "http" && args.Has("ca_file") {
		return nil, errors.New("ca_file needs a url that starts with https://")
	}
	local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	if u.Scheme == "http" && !local && (args.Has("bearer_token") || u.User != nil) {
		args.Warn("the credentials cross the network unencrypted; use an https:// url")
	}
	return &provider{args, u}, nil
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	result := retryjoin.Result{Query: p.url.Scheme + "://" + p.url.Host + p.url.EscapedPath()}
	token, err := p.args.Secret("bearer_token")
	if err != nil {
		return result, err
	}
	if user := p.url.User; user != nil {
		password, _ := user.Password()
		p.args.Hide(base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password)))
	}
	client, err := p.client()
	if err != nil {
		return result, err
	}
	defer client.CloseIdleConnections()

	caller := restapi.Caller{Client: client, Token: token, Permission: "read access to the URL (see bearer_token=)"}
	body, err := caller.Get(ctx, p.url.String(), addrlist.MaxBytes)
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		err = &retryjoin.Error{Hint: "name the server's certificate authority with ca_file=", Err: err}
	}
	if err != nil {
		return result, err
	}
	if result.Addrs, err = addrlist.JSON(body); err != nil {
		return result, fmt.Errorf("the reply from %s: %w", p.url.Host, err)
	}
	return result, nil
}

// client reads ca_file afresh, so that it can be replaced while the agent runs.
func (p *provider) client() (*http.Client, error) {
	client := restapi.NewClient()
	path := p.args.Get("ca_file")
	if path == "" {
		return client, nil
	}
	pem, err := textenc.ReadFile(path, maxCABytes)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(pem)) {
		return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", path)
	}
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
	return client, nil
}
