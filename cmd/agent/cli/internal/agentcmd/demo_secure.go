package agentcmd

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/diagcmd"
	"example.com/muster/internal/clustersecret"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/pki"
)

func (d *demo) secretFile() string { return filepath.Join(d.dir, "cluster.secret") }
func (d *demo) tokenFile() string  { return filepath.Join(d.dir, "join.token") }

// close does what `agent secret create` does.
func (d *demo) close() error {
	secret := clustersecret.New()
	set, err := clustersecret.Parse([]string{secret})
	if err != nil {
		return err
	}
	_, ca, err := set[0].CA()
	if err != nil {
		return err
	}
	d.pin, d.token = pki.PinOf(ca), set[0].ManagementToken()
	fmt.Fprintf(d.env.Stdout, "The servers share one secret. The client has only its pin, %s\n", d.pin)
	return os.WriteFile(d.secretFile(), []byte(secret), 0o600)
}

// security is what a closed cluster adds to a node's config.
func (d *demo) security(n demoNode) string {
	switch {
	case d.pin == "":
		return ""
	case n.server:
		return fmt.Sprintf("\ncluster_secret_file = %q", d.secretFile())
	}
	// A real service would have a token of its own.
	return fmt.Sprintf("\nauto_config { enabled = true, ca_pin = %q, intro_token_file = %q }\nacl { tokens { config_file_service_registration = %q } }",
		d.pin, d.tokenFile(), d.token)
}

// invite lets the client wait for a moment, so that its reason shows, and then gives it a join token.
func (d *demo) invite(ctx context.Context, server demoNode, pause time.Duration) error {
	if d.pin == "" {
		return nil
	}
	api, err := apiclient.New(apiclient.Options{Addr: fmt.Sprintf("127.0.0.1:%d", server.http), Token: d.token})
	if err != nil {
		return err
	}
	if err := diagcmd.WaitReady(ctx, api, time.Minute); err != nil {
		return err
	}
	notify.Sleep(ctx, 2*pause, nil)
	t, _, err := apiclient.Call[model.NewJoinToken](ctx, api, apiclient.Request{Method: http.MethodPut, Path: "/v1/operator/join-token"})
	if err != nil {
		return err
	}
	d.say("operator", "agent join-token create > join.token")
	return os.WriteFile(d.tokenFile(), []byte(t.Secret), 0o600)
}

func (d *demo) signIn(program string) string {
	if d.pin == "" {
		return ""
	}
	return fmt.Sprintf("  export CONSUL_HTTP_TOKEN=$(%s secret token %s)\n", program, d.secretFile())
}
