package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
	"example.com/muster/internal/textenc"
)

const (
	publicCloud       = "management.azure.com"
	maxAssertionBytes = 64 << 10
	outsideAzure      = "outside Azure, give subscription_id=, tenant_id=, client_id= and secret_access_key="
)

// login gets tokens for Azure Resource Manager: with a client secret, else a workload identity,
// else a managed identity.
type login struct {
	args                retryjoin.Args
	authority, metadata *url.URL
	resource            string
	client              *http.Client
	cache               restapi.TokenCache
}

func newLogin(args retryjoin.Args, endpoint *url.URL) (*login, error) {
	cloud, authority := endpoint.Hostname(), "https://login.microsoftonline.com"
	switch cloud {
	case "management.usgovcloudapi.net":
		authority = "https://login.microsoftonline.us"
	case "management.chinacloudapi.cn":
		authority = "https://login.chinacloudapi.cn"
	default:
		cloud = publicCloud
	}
	l := &login{args: args, resource: "https://" + cloud + "/", client: restapi.NewClient()}
	var err error
	if l.authority, err = restapi.URL(args, "authority_host", authority); err != nil {
		return nil, err
	}
	if l.metadata, err = restapi.URL(args, "metadata_endpoint", "http://169.254.169.254"); err != nil {
		return nil, err
	}
	if args.Has("secret_access_key") && (l.tenant() == "" || l.clientID() == "") {
		args.Warn("secret_access_key is not used without tenant_id and client_id; trying a managed identity")
	}
	return l, nil
}

func (l *login) tenant() string { return cmp.Or(l.args.Get("tenant_id"), os.Getenv("AZURE_TENANT_ID")) }

func (l *login) clientID() string {
	return cmp.Or(l.args.Get("client_id"), os.Getenv("AZURE_CLIENT_ID"))
}

func (l *login) token(ctx context.Context) (string, error) {
	token, err := l.cache.Get(ctx, l.client, "check tenant_id, client_id and secret_access_key; a client secret expires", l.fetch)
	l.args.Hide(token)
	return token, err
}

func (l *login) fetch(ctx context.Context) (*oauth2.Token, error) {
	if l.tenant() == "" || l.clientID() == "" {
		return l.managedIdentity(ctx)
	}
	secret, err := l.args.Secret("secret_access_key")
	if err != nil {
		return nil, err
	}
	config := clientcredentials.Config{
		ClientID:     l.clientID(),
		ClientSecret: cmp.Or(secret, os.Getenv("AZURE_CLIENT_SECRET")),
		TokenURL:     restapi.Join(l.authority, nil, l.tenant(), "oauth2", "v2.0", "token"),
		Scopes:       []string{l.resource + ".default"},
		AuthStyle:    oauth2.AuthStyleInParams,
	}
	switch path := os.Getenv("AZURE_FEDERATED_TOKEN_FILE"); {
	case config.ClientSecret != "":
		l.args.Hide(config.ClientSecret)
	case path != "":
		assertion, err := textenc.ReadFile(path, maxAssertionBytes)
		if err != nil {
			return nil, &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Hint: "check AZURE_FEDERATED_TOKEN_FILE", Err: err}
		}
		assertion = strings.TrimSpace(assertion)
		l.args.Hide(assertion)
		config.EndpointParams = url.Values{
			"client_assertion_type": {"urn:ietf:params:oauth:client-assertion-type:jwt-bearer"},
			"client_assertion":      {assertion},
		}
	default:
		return l.managedIdentity(ctx)
	}
	return config.Token(ctx)
}

func (l *login) managedIdentity(ctx context.Context) (*oauth2.Token, error) {
	query := url.Values{"api-version": {"2018-02-01"}, "resource": {l.resource}}
	if id := l.clientID(); id != "" {
		query.Set("client_id", id)
	}
	caller := metadataCaller()
	caller.Client = restapi.NewTokenClient(outsideAzure)
	target := restapi.Join(l.metadata, query, "metadata", "identity", "oauth2", "token")
	// App Service and Container Apps have an endpoint of their own.
	if endpoint, header := os.Getenv("IDENTITY_ENDPOINT"), os.Getenv("IDENTITY_HEADER"); endpoint != "" && header != "" {
		l.args.Hide(header)
		query.Set("api-version", "2019-08-01")
		caller.Header.Set("X-Identity-Header", header)
		target = endpoint + "?" + query.Encode()
	}
	reply, err := restapi.GetJSON[struct {
		AccessToken string      `json:"access_token"`
		ExpiresOn   json.Number `json:"expires_on"`
	}](ctx, caller, target)
	if restapi.HasStatus(err, http.StatusBadRequest) {
		return nil, &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: err,
			Hint: "assign this machine a managed identity (client_id= picks one of several), or give tenant_id=, client_id= and secret_access_key="}
	} else if restapi.HasStatus(err, http.StatusNotFound) || restapi.HasStatus(err, http.StatusGone) {
		return nil, &retryjoin.Error{Reason: retryjoin.ReasonMetadataUnreachable, Err: err,
			Hint: "Azure's metadata service answers so while it updates, and the agent keeps trying; outside Azure, give tenant_id=, client_id= and secret_access_key="}
	} else if err != nil {
		return nil, err
	}
	expiry, _ := reply.ExpiresOn.Int64() // without one, the token is used once
	return &oauth2.Token{AccessToken: reply.AccessToken, Expiry: time.Unix(expiry, 0)}, nil
}

func (l *login) subscription(ctx context.Context) (string, error) {
	if id := cmp.Or(l.args.Get("subscription_id"), os.Getenv("AZURE_SUBSCRIPTION_ID")); id != "" {
		return id, nil
	}
	reply, err := restapi.GetJSON[struct{ SubscriptionID string }](ctx, metadataCaller(),
		restapi.Join(l.metadata, url.Values{"api-version": {"2021-02-01"}}, "metadata", "instance", "compute"))
	if err == nil && reply.SubscriptionID == "" {
		err = errors.New("the metadata service names none; set subscription_id=")
	}
	if err != nil {
		return "", fmt.Errorf("find the subscription: %w", err)
	}
	return reply.SubscriptionID, nil
}

func metadataCaller() restapi.Caller {
	return restapi.Caller{
		Client:     restapi.NewMetadataClient(restapi.MetadataTimeout, outsideAzure),
		Header:     http.Header{"Metadata": {"true"}},
		Permission: "access to the metadata service",
	}
}
