package k8s

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"example.com/muster/agent/retryjoin"
)

// expiryMargin keeps a credential from running out during a look-up.
const expiryMargin = 10 * time.Second

// credential is a token or a client certificate that had to be asked for.
type credential struct {
	// settings are those that it was got with. It is of no use under any others.
	settings            string
	token, refreshToken string
	cert, key           []byte
	// expiry is zero for one that lasts until it is refused.
	expiry time.Time
}

func (c *credential) valid() bool {
	return (c.token != "" || c.cert != nil) && (c.expiry.IsZero() || time.Until(c.expiry) > expiryMargin)
}

func (c *credential) expire() { c.token, c.cert, c.key = "", nil, nil }

// logIn replaces the config's plug-in or auth-provider with the credential that it gives. client-go
// would run either with no deadline, under a lock that is shared by the whole process.
func (p *provider) logIn(ctx context.Context, config *rest.Config) (err error) {
	plugin, auth := config.ExecProvider, config.AuthProvider
	hasOwn := config.BearerToken != "" || config.BearerTokenFile != "" || config.Username != "" || config.CertFile != "" || len(config.CertData) > 0
	switch {
	case plugin != nil && !hasOwn:
		err = p.runPlugin(ctx, config)
	case auth == nil || config.BearerToken != "":
		config.ExecProvider, config.AuthProvider = nil, nil
		return nil
	case auth.Name == "oidc":
		err = p.logInWithOIDC(ctx, config)
	default:
		err = &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: fmt.Errorf("the kubeconfig's auth-provider %q is no longer part of Kubernetes", auth.Name),
			Hint: "use the vendor's exec plug-in in its place, such as gke-gcloud-auth-plugin or kubelogin"}
	}
	if err != nil {
		return err
	}
	config.ExecProvider, config.AuthProvider, config.BearerToken = nil, nil, p.held.token
	if p.held.cert != nil {
		config.CertData, config.KeyData = p.held.cert, p.held.key
	}
	return nil
}
