package k8s

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/internal/program"
	"example.com/muster/internal/textenc"
)

// longValue is the length from which a plug-in's variable is taken for a secret, and not for a name.
const longValue = 16

// execCredential is what a plug-in is told in KUBERNETES_EXEC_INFO, and what it prints.
type execCredential struct {
	Kind       string `json:"kind"`
	APIVersion string `json:"apiVersion"`
	Spec       struct {
		Cluster     *execCluster `json:"cluster,omitempty"`
		Interactive bool         `json:"interactive"`
	} `json:"spec"`
	Status struct {
		Token, ClientCertificateData, ClientKeyData string
		ExpirationTimestamp                         time.Time
	} `json:"status,omitzero"`
}

type execCluster struct {
	Server                   string         `json:"server"`
	TLSServerName            string         `json:"tls-server-name,omitempty"`
	InsecureSkipTLSVerify    bool           `json:"insecure-skip-tls-verify,omitempty"`
	CertificateAuthorityData []byte         `json:"certificate-authority-data,omitempty"`
	ProxyURL                 string         `json:"proxy-url,omitempty"`
	DisableCompression       bool           `json:"disable-compression,omitempty"`
	Config                   runtime.Object `json:"config,omitempty"`
}

// runPlugin makes p.held the credential of the kubeconfig's exec plug-in.
func (p *provider) runPlugin(ctx context.Context, config *rest.Config) error {
	plugin := config.ExecProvider
	fail := func(err error, hint string) error {
		return &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: fmt.Errorf("the kubeconfig's exec plug-in: %w", err), Hint: hint}
	}
	if plugin.InteractiveMode == "Always" {
		return fail(errors.New("it needs a terminal"), "use a plug-in whose interactiveMode is Never or IfAvailable")
	}
	env, err := p.pluginEnv(config)
	if err != nil {
		return noCredentials(err)
	}
	argv := append([]string{plugin.Command}, plugin.Args...)
	settings := fmt.Sprintf("%q %q %q", config.Host, argv, env)
	if p.held.settings == settings && p.held.valid() {
		return nil
	}
	const byHand = "run the plug-in's command by hand as the agent's user, with no terminal"
	out, err := program.Output(ctx, argv, env)
	if failure, ok := errors.AsType[*program.Failure](err); ok {
		switch {
		case ctx.Err() != nil:
			return fail(err, "it did not finish in time, and may be waiting for a login; raise timeout=, or "+byHand)
		case errors.Is(failure.Err, exec.ErrNotFound), errors.Is(failure.Err, os.ErrNotExist):
			return fail(err, cmp.Or(plugin.InstallHint, "install it on the agent's PATH"))
		}
		return fail(err, byHand)
	}
	got, err := parseExecCredential(out, plugin.APIVersion)
	if err != nil {
		return fail(fmt.Errorf("%s %w", plugin.Command, err), byHand)
	}
	p.held, p.held.settings = got, settings
	return nil
}

func (p *provider) pluginEnv(config *rest.Config) (env []string, err error) {
	for _, variable := range config.ExecProvider.Env {
		if env = append(env, variable.Name+"="+variable.Value); len(variable.Value) >= longValue {
			p.args.Hide(variable.Value)
		}
	}
	info := execCredential{Kind: "ExecCredential", APIVersion: config.ExecProvider.APIVersion}
	if config.ExecProvider.ProvideClusterInfo {
		cluster, err := rest.ConfigToExecCluster(config)
		if err != nil {
			return nil, err
		}
		info.Spec.Cluster = (*execCluster)(cluster)
	}
	text, err := json.Marshal(info)
	return append(env, "KUBERNETES_EXEC_INFO="+string(text)), err
}

// parseExecCredential never quotes the output, which is secret.
func parseExecCredential(out []byte, apiVersion string) (credential, error) {
	var reply execCredential
	if text, err := textenc.Decode(out); err != nil || json.Unmarshal([]byte(text), &reply) != nil {
		return credential{}, errors.New("printed something other than an ExecCredential in JSON")
	}
	status := reply.Status
	got := credential{token: status.Token, expiry: status.ExpirationTimestamp}
	switch {
	case reply.APIVersion != apiVersion:
		return got, fmt.Errorf("did not answer with the kubeconfig's apiVersion, %s", apiVersion)
	case status.ClientCertificateData != "" || status.ClientKeyData != "":
		got.cert, got.key = []byte(status.ClientCertificateData), []byte(status.ClientKeyData)
		pair, err := tls.X509KeyPair(got.cert, got.key)
		if err != nil {
			return got, errors.New("printed a certificate and a key that are no pair")
		}
		// An expired certificate may end the handshake, and then no 401 says to get another.
		got.expiry = cmp.Or(got.expiry, pair.Leaf.NotAfter)
	case got.token == "":
		return got, errors.New("printed neither a token nor a certificate")
	}
	return got, nil
}
