package command

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/textenc"
)

// APIAction is an action that talks to an agent.
type APIAction func(ctx context.Context, env *Env, api *apiclient.Client, args []string) error

// WithAPI adds the flags that find and authenticate to an agent.
func WithAPI(fs *flag.FlagSet, act APIAction) Action {
	addr := fs.String("http-addr", "", "`address` of the agent's HTTP API (CONSUL_HTTP_ADDR; default 127.0.0.1:8500)")
	token := fs.String("token", "", "ACL `token` (CONSUL_HTTP_TOKEN)")
	tokenFile := fs.String("token-file", "", "`file` that holds the ACL token (CONSUL_HTTP_TOKEN_FILE)")
	caFile := fs.String("ca-file", "", "CA `file` for HTTPS (CONSUL_CACERT)")
	caPath := fs.String("ca-path", "", "`directory` of CA files for HTTPS (CONSUL_CAPATH)")
	cert := fs.String("client-cert", "", "client certificate `file` for HTTPS (CONSUL_CLIENT_CERT)")
	key := fs.String("client-key", "", "client key `file` for HTTPS (CONSUL_CLIENT_KEY)")
	serverName := fs.String("tls-server-name", "", "`name` to expect in the agent's certificate (CONSUL_TLS_SERVER_NAME)")
	datacenter := fs.String("datacenter", "", "`name` of the datacenter to ask (default: the agent's)")
	stale := fs.Bool("stale", false, "let any server answer a read, even with no leader")
	return func(ctx context.Context, env *Env, args []string) error {
		o := apiclient.Options{
			Addr:       cmp.Or(*addr, env.Getenv("CONSUL_HTTP_ADDR"), "127.0.0.1:8500"),
			CertFile:   cmp.Or(*cert, env.Getenv("CONSUL_CLIENT_CERT")),
			KeyFile:    cmp.Or(*key, env.Getenv("CONSUL_CLIENT_KEY")),
			ServerName: cmp.Or(*serverName, env.Getenv("CONSUL_TLS_SERVER_NAME")),
			Query:      url.Values{},
		}
		o.HTTPS, _ = strconv.ParseBool(env.Getenv("CONSUL_HTTP_SSL"))
		verify, err := strconv.ParseBool(env.Getenv("CONSUL_HTTP_SSL_VERIFY"))
		o.SkipVerify = err == nil && !verify
		if dir := cmp.Or(*caPath, env.Getenv("CONSUL_CAPATH")); dir != "" {
			if o.CAFiles, _ = filepath.Glob(filepath.Join(dir, "*")); len(o.CAFiles) == 0 {
				return fmt.Errorf("the CA directory %s has no files", dir)
			}
		}
		if file := cmp.Or(*caFile, env.Getenv("CONSUL_CACERT")); file != "" {
			o.CAFiles = append(o.CAFiles, file)
		}
		if o.Token, err = ChooseToken(env, *token, *tokenFile); err != nil {
			return err
		}
		if *datacenter != "" {
			o.Query.Set("dc", *datacenter)
		}
		if *stale {
			o.Query.Set("stale", "")
		}
		api, err := apiclient.New(o)
		if err != nil {
			return err
		}
		return act(ctx, env, api, args)
	}
}

// ChooseToken follows Consul's order: -token, -token-file, then the two variables, the file first.
func ChooseToken(env *Env, token, file string) (string, error) {
	file = cmp.Or(file, env.Getenv("CONSUL_HTTP_TOKEN_FILE"))
	if token != "" || file == "" {
		return cmp.Or(token, env.Getenv("CONSUL_HTTP_TOKEN")), nil
	}
	text, err := textenc.ReadFile(file, 64<<10)
	if err != nil {
		return "", fmt.Errorf("reading the token file: %w", err)
	}
	return strings.TrimSpace(text), nil
}

// FormatFlag declares -format. The result reports whether JSON was chosen.
func FormatFlag(fs *flag.FlagSet) *bool {
	asJSON := new(bool)
	fs.Func("format", "output `format`: pretty or json (default pretty)", func(v string) error {
		if v != "json" && v != "pretty" && v != "text" {
			return fmt.Errorf("use pretty or json")
		}
		*asJSON = v == "json"
		return nil
	})
	return asJSON
}

// PrintJSON indents as Consul's commands do.
func PrintJSON[T any](w io.Writer, v T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "    ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}
