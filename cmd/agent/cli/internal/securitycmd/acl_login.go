package securitycmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/awsproof"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/model"
)

func loginCommands() []command.Command {
	return []command.Command{
		{Name: "login", Summary: "Trade a JWT or an AWS role for an ACL token", Setup: login,
			Help: "  agent login -method ci -bearer-token-file jwt.txt -token-sink-file token\n" +
				"  agent login -method aws -aws-auto-bearer-token -token-sink-file token"},
		{Name: "logout", Summary: "Destroy a token that a login made", Setup: logout, Help: "  agent logout -token-file token"},
	}
}

// pairsFlag declares a repeatable KEY=VALUE option.
func pairsFlag(fs *flag.FlagSet, name, usage string) map[string]string {
	pairs := map[string]string{}
	fs.Func(name, usage, func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("write it as KEY=VALUE")
		}
		pairs[key] = value
		return nil
	})
	return pairs
}

// bearerFlags say where a login's proof comes from.
type bearerFlags struct {
	file string
	auto bool
	aws  awsproof.Options
}

func declareBearer(fs *flag.FlagSet) *bearerFlags {
	f := &bearerFlags{}
	fs.StringVar(&f.file, "bearer-token-file", "", "`file` that holds the JWT, or - for standard input")
	fs.BoolVar(&f.auto, "aws-auto-bearer-token", false, "prove an AWS identity, with the credentials that the AWS SDK finds")
	fs.StringVar(&f.aws.Region, "aws-region", "", "the `region` of STS (default: this machine's, else the global endpoint)")
	fs.StringVar(&f.aws.STSEndpoint, "aws-sts-endpoint", "", "the `URL` of STS, which must be the method's STSEndpoint")
	fs.StringVar(&f.aws.ServerID, "aws-server-id-header-value", "", "the method's ServerIDHeaderValue, a `text`")
	fs.BoolVar(&f.aws.IncludeEntity, "aws-include-entity", false, "let the server read the role's path and tags, for a method with EnableIAMEntityDetails")
	fs.StringVar(&f.aws.AccessKeyID, "aws-access-key-id", "", "an access key's `ID`, in place of the SDK's credentials")
	fs.StringVar(&f.aws.SecretAccessKey, "aws-secret-access-key", "", "its secret `key`")
	fs.StringVar(&f.aws.SessionToken, "aws-session-token", "", "its session `token`")
	return f
}

func (f *bearerFlags) bearer(ctx context.Context, env *command.Env) (string, error) {
	switch {
	case f.auto && f.file != "":
		return "", command.UsageError("give -bearer-token-file or -aws-auto-bearer-token, not both")
	case f.auto:
		return awsproof.Sign(ctx, f.aws)
	case f.aws != awsproof.Options{}:
		return "", command.UsageError("the -aws options need -aws-auto-bearer-token")
	case f.file == "":
		return "", command.UsageError("Missing required '-bearer-token-file' flag")
	}
	source := f.file
	if source != "-" {
		source = "@" + source
	}
	text, err := aclText(env, source)
	if text = strings.TrimSpace(text); err == nil && text == "" {
		err = fmt.Errorf("%s holds no bearer token", f.file)
	}
	return text, err
}

func login(fs *flag.FlagSet) command.Action {
	method := fs.String("method", "", "`name` of the auth method")
	sink := fs.String("token-sink-file", "", "`file` to write the token's secret to")
	kind := fs.String("type", "", "the method's `type`, which the server knows anyway")
	meta, source := pairsFlag(fs, "meta", "a `KEY=VALUE` for the token's description (repeatable)"), declareBearer(fs)
	act := aclWithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client) error {
		switch {
		case *method == "":
			return command.UsageError("Missing required '-method' flag")
		case *sink == "":
			return command.UsageError("Missing required '-token-sink-file' flag")
		case *kind == "oidc":
			return errors.New("there is no login through a browser; use an auth method of the type jwt")
		}
		bearer, err := source.bearer(ctx, env)
		if err != nil {
			return err
		}
		return writeSink(*sink, func() (string, error) {
			body := apiclient.JSON(calls.ACLLoginRequest{AuthMethod: *method, BearerToken: bearer, Meta: meta})
			t, _, err := apiclient.Call[model.ACLToken](ctx, api, apiclient.Request{Method: http.MethodPost, Path: "/v1/acl/login", Body: body})
			if err != nil {
				return "", fmt.Errorf("logging in: %w", err)
			}
			return t.SecretID, nil
		})
	})
	// CONSUL_HTTP_TOKEN_FILE often names the file that this is about to make.
	return func(ctx context.Context, env *command.Env, args []string) error {
		tokenless := *env
		tokenless.Getenv = func(name string) string {
			if strings.HasPrefix(name, "CONSUL_HTTP_TOKEN") {
				return ""
			}
			return env.Getenv(name)
		}
		return act(ctx, &tokenless, args)
	}
}

// writeSink replaces a file in one step. It asks for the secret only once it can write, so that no token is made in vain.
func writeSink(path string, secret func() (string, error)) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; give -token-sink-file the name of one", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial") // with mode 0600
	if err != nil {
		return fmt.Errorf("the token cannot be written to %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	text, err := secret()
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return disk.OS{}.Rename(file.Name(), path)
}

func logout(fs *flag.FlagSet) command.Action {
	return aclWithAPI(fs, func(ctx context.Context, _ *command.Env, api *apiclient.Client) error {
		return api.Exec(ctx, apiclient.Request{Method: http.MethodPost, Path: "/v1/acl/logout"})
	})
}
