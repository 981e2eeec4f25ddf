package checks

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/internal/safetext"
)

// maxHeaderBytes bounds what a checked service can make the agent hold.
const maxHeaderBytes = 256 << 10

func probeHTTP(ctx context.Context, def *model.CheckDefinition, opts Options) Result {
	req, err := http.NewRequestWithContext(ctx, cmp.Or(def.Method, http.MethodGet), def.HTTP, strings.NewReader(def.Body))
	if err != nil {
		return critical("HTTP check: %v", safetext.WithoutURL(err))
	}
	setHeaders(req, def.Header)
	// Credentials and the query may be secret, and the output is widely readable.
	shown := url.URL{Scheme: req.URL.Scheme, Host: req.URL.Host, Path: req.URL.Path}
	what := "HTTP " + req.Method + " " + shown.String()

	// A new connection each time also proves that the service still accepts them.
	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        opts.tlsConfig(def),
		DisableKeepAlives:      true,
		ForceAttemptHTTP2:      true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	defer bindDials(ctx, transport)()
	client := http.Client{Transport: transport}
	if def.DisableRedirects {
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return critical("%s: %s", what, Clip(explain(ctx, safetext.WithoutURL(err)).Error(), defaultOutputMaxSize))
	}
	defer resp.Body.Close()

	// The status code alone decides, so a body that breaks off is shown as far as it came.
	limit := opts.OutputLimit(def)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	text := strings.ToValidUTF8(string(body[:min(limit, len(body))]), "?")
	if len(body) > limit {
		text += fmt.Sprintf(" ... (captured the first %d bytes)", limit)
	}
	status := model.HealthCritical
	switch {
	case resp.StatusCode/100 == 2:
		status = model.HealthPassing
	case resp.StatusCode == http.StatusTooManyRequests:
		status = model.HealthWarning
	}
	return Result{status, fmt.Sprintf("%s: %s Output: %s", what, Clip(resp.Status, 100), text)}
}

func setHeaders(req *http.Request, header map[string][]string) {
	for name, values := range header {
		for _, value := range values {
			req.Header.Add(name, value)
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	req.Header.Set("User-Agent", cmp.Or(req.Header.Get("User-Agent"), userAgent))
	if req.Header.Get("Accept") == "" {
		req.Header.Set("Accept", "text/plain, text/*, */*")
	}
}
