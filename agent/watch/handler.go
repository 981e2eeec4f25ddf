package watch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/proc"
	"example.com/muster/internal/safetext"
)

const defaultHTTPTimeout = 10 * time.Second

// Handle gives one update to the watch's script or HTTP handler and waits for
// it. A script's output goes to stdout and stderr, which may be nil.
func Handle(ctx context.Context, def *model.WatchDefinition, update Update, stdout, stderr io.Writer) error {
	body := bytes.NewReader(slices.Concat(update.JSON, []byte("\n")))
	index := strconv.FormatUint(update.Index, 10)
	if def.HTTPHandlerConfig != nil {
		return post(ctx, def.HTTPHandlerConfig, body, index)
	}
	cmd := command(ctx, def)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = body, stdout, stderr
	cmd.Env = append(os.Environ(), "CONSUL_INDEX="+index)
	// Handlers often restart a daemon, which must outlive them.
	cmd.KeepChildren = true
	return cmd.Run()
}

func command(ctx context.Context, def *model.WatchDefinition) *proc.Cmd {
	switch {
	case def.Handler == "":
		return proc.Command(ctx, def.Args)
	case runtime.GOOS == "windows":
		shell := cmp.Or(os.Getenv("COMSPEC"), "cmd.exe")
		cmd := proc.Command(ctx, []string{shell})
		cmd.CommandLine = `"` + shell + `" /S /C "` + def.Handler + `"`
		return cmd
	default:
		// Not $SHELL: for a service account that is usually nologin.
		return proc.Command(ctx, []string{"/bin/sh", "-c", def.Handler})
	}
}

func post(ctx context.Context, conf *model.WatchHTTPHandler, body io.Reader, index string) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(conf.Timeout.Std(), defaultHTTPTimeout))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, cmp.Or(conf.Method, http.MethodPost), conf.Path, body)
	if err != nil {
		return safetext.WithoutURL(err)
	}
	for name, values := range conf.Header {
		for _, value := range values {
			req.Header.Add(name, value)
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	req.Header.Set("Content-Type", cmp.Or(req.Header.Get("Content-Type"), "application/json"))
	req.Header.Set("X-Consul-Index", index)
	client := http.Client{Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: conf.TLSSkipVerify},
		TLSHandshakeTimeout: defaultHTTPTimeout,
		DisableKeepAlives:   true,
	}}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("%s: %w", req.URL.Host, safetext.WithoutURL(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered with status %d", req.URL.Host, resp.StatusCode)
	}
	return nil
}
