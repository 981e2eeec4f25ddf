package k8s

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"k8s.io/client-go/rest"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

const logInAgain = "log in again, to put a new id-token and refresh-token into the kubeconfig"

// logInWithOIDC makes p.held the kubeconfig's ID token, or a new one from its refresh token.
func (p *provider) logInWithOIDC(ctx context.Context, config *rest.Config) error {
	saved := config.AuthProvider.Config
	if settings := fmt.Sprintf("%q", saved); p.held.settings != settings || saved["refresh-token"] == "" {
		p.held = credential{settings: settings, token: saved["id-token"], refreshToken: saved["refresh-token"], expiry: expiryOf(saved["id-token"])}
	}
	if p.held.valid() {
		return nil
	}
	if p.held.refreshToken == "" || saved["idp-issuer-url"] == "" {
		return &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Hint: logInAgain,
			Err: errors.New("the kubeconfig has no usable id-token, and no refresh-token and idp-issuer-url to get one with")}
	}
	p.args.Hide(p.held.refreshToken)
	p.args.Hide(saved["client-secret"])
	client, err := issuerClient(saved)
	if err != nil {
		return noCredentials(err)
	}
	var uncached restapi.TokenCache
	token, err := uncached.Get(ctx, client, logInAgain, func(ctx context.Context) (*oauth2.Token, error) { return p.refresh(ctx, client, saved) })
	if err != nil {
		return fmt.Errorf("the OIDC issuer: %w", err)
	}
	p.held.token, p.held.expiry = token, expiryOf(token)

	// An issuer may have revoked the old refresh token, so the new one is saved as kubectl would save it.
	// If the file is read-only, p.held serves for as long as the agent runs.
	if p.held.refreshToken != saved["refresh-token"] {
		renewed := maps.Clone(saved)
		renewed["id-token"], renewed["refresh-token"] = token, p.held.refreshToken
		_ = config.AuthConfigPersister.Persist(renewed)
	}
	return nil
}

// refresh returns the new ID token in the place of an access token.
func (p *provider) refresh(ctx context.Context, client *http.Client, saved map[string]string) (*oauth2.Token, error) {
	issuer, err := restapi.GetJSON[struct {
		TokenEndpoint string `json:"token_endpoint"`
	}](ctx, restapi.Caller{Client: client, Permission: "access to the issuer's discovery document"},
		strings.TrimSuffix(saved["idp-issuer-url"], "/")+"/.well-known/openid-configuration")
	if err != nil {
		return nil, err
	}
	login := oauth2.Config{ClientID: saved["client-id"], ClientSecret: saved["client-secret"], Endpoint: oauth2.Endpoint{TokenURL: issuer.TokenEndpoint}}
	reply, err := login.TokenSource(ctx, &oauth2.Token{RefreshToken: p.held.refreshToken}).Token()
	if err != nil {
		return nil, err
	}
	p.held.refreshToken = cmp.Or(reply.RefreshToken, p.held.refreshToken)
	id, _ := reply.Extra("id_token").(string)
	return &oauth2.Token{AccessToken: id}, nil
}

func issuerClient(saved map[string]string) (*http.Client, error) {
	ca, err := base64.StdEncoding.DecodeString(saved["idp-certificate-authority-data"])
	if err != nil {
		return nil, errors.New("the kubeconfig's idp-certificate-authority-data is not base 64")
	}
	client := restapi.NewClient()
	client.Transport, err = rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: saved["idp-certificate-authority"], CAData: ca}})
	return client, err
}

// expiryOf reads a token's exp claim. One that has none counts as expired.
func expiryOf(jwt string) time.Time {
	var claims struct{ Exp float64 }
	if parts := strings.Split(jwt, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	return time.Unix(int64(claims.Exp), 0)
}
