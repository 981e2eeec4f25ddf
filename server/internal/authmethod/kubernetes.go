package authmethod

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/safetext"
	"example.com/muster/internal/textenc"
)

// nameAnnotation, on a ServiceAccount, replaces its name in serviceaccount.name.
const nameAnnotation = "consul.hashicorp.com/service-name"

type kubernetesVerifier struct {
	config    model.ACLKubernetesConfig
	tokenFile string
	client    *http.Client
}

func newKubernetes(text model.ACLAuthConfig, tokenFile string) (*kubernetesVerifier, error) {
	c, err := text.Kubernetes()
	c.ServiceAccountJWT = strings.TrimSpace(c.ServiceAccountJWT)
	missing := func(key string) error { return fmt.Errorf("%s is required", "Config."+key) }
	switch {
	case err != nil:
		return nil, err
	case c.Host == "":
		return nil, missing("Host")
	case c.CACert == "":
		return nil, missing("CACert")
	case c.ServiceAccountJWT == "" && tokenFile == "":
		return nil, missing("ServiceAccountJWT")
	case c.ServiceAccountJWT == model.ACLHiddenSecret || strings.ContainsFunc(c.ServiceAccountJWT, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New("the ServiceAccountJWT is not a token; give the token alone, as 'kubectl create token' prints it")
	case !strings.Contains(c.Host, "://"):
		c.Host = "https://" + c.Host
	}
	if _, err := parseURL("Host", c.Host, "https"); err != nil {
		return nil, err
	}
	client, err := newClient("CACert", c.CACert)
	return &kubernetesVerifier{c, tokenFile, client}, err
}

func (*kubernetesVerifier) attributes() []string {
	return []string{"serviceaccount.name", "serviceaccount.namespace", "serviceaccount.uid", "pod.name", "pod.uid", "node.name"}
}

type tokenReview struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Token     string   `json:"token"`
		Audiences []string `json:"audiences,omitempty"`
	} `json:"spec"`
	Status struct {
		Authenticated bool     `json:"authenticated"`
		Error         string   `json:"error"`
		Audiences     []string `json:"audiences"`
		User          struct {
			Name  string              `json:"username"`
			UID   string              `json:"uid"`
			Extra map[string][]string `json:"extra"`
		} `json:"user"`
	} `json:"status,omitzero"`
}

type serviceAccount struct {
	Metadata struct {
		UID         string            `json:"uid"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
}

func (v *kubernetesVerifier) verify(ctx context.Context, p Proof) (Identity, error) {
	// What cannot be a service account's token costs the API server nothing.
	token, err := jose.ParseSignedCompact(p.Bearer, publicKeyAlgorithms())
	if err != nil {
		return Identity{}, refused("lookup failed: the bearer token is not a signed JWT")
	}
	question := tokenReview{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"}
	question.Spec.Token, question.Spec.Audiences = p.Bearer, v.config.Audiences
	body, _ := json.Marshal(question) // it holds only strings
	review, err := askKubernetes[tokenReview](ctx, v, http.MethodPost, "/apis/authentication.k8s.io/v1/tokenreviews", body, "create tokenreviews")
	if err != nil {
		return Identity{}, err
	}
	status := review.Status
	account, isAccount := strings.CutPrefix(status.User.Name, "system:serviceaccount:")
	namespace, name, _ := strings.Cut(account, ":")
	switch wanted := v.config.Audiences; {
	case !status.Authenticated || status.Error != "":
		why := strings.ReplaceAll(cmp.Or(status.Error, "it is not authenticated"), p.Bearer, model.ACLHiddenSecret)
		return Identity{}, refused("lookup failed: Kubernetes refuses the token: %.300s", safetext.OneLine(why))
	// An API server that knows nothing of audiences says yes without naming one.
	case len(wanted) > 0 && !slices.ContainsFunc(wanted, jwt.Audience(status.Audiences).Contains):
		return Identity{}, refused("lookup failed: the token is for none of the method's Audiences")
	case !isAccount || !acl.ValidName(namespace, acl.MaxName) || !acl.ValidIdentity(name) || name[0] == '.':
		return Identity{}, refused("lookup failed: the token is not a service account's")
	}
	found, err := askKubernetes[serviceAccount](ctx, v, http.MethodGet, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+name, nil, "get serviceaccounts")
	if err != nil {
		return Identity{}, err
	}
	if differ(found.Metadata.UID, status.User.UID) {
		return Identity{}, refused("lookup failed: the token is of an earlier service account of that name")
	}

	payload := token.UnsafePayloadWithoutVerification() // the API server has verified it
	id := Identity{Subject: "kubernetes:" + account, ProofID: proofID(payload), Values: map[string]string{
		"serviceaccount.namespace": namespace,
		"serviceaccount.name":      cmp.Or(found.Metadata.Annotations[nameAnnotation], name),
		"serviceaccount.uid":       status.User.UID,
	}}
	for attribute, extra := range map[string]string{"pod.name": "pod-name", "pod.uid": "pod-uid", "node.name": "node-name"} {
		if values := status.User.Extra["authentication.kubernetes.io/"+extra]; len(values) == 1 {
			id.Values[attribute] = values[0]
		}
	}
	var claims jwt.Claims
	if json.Unmarshal(payload, &claims) == nil && claims.Expiry != nil {
		id.Expires = claims.Expiry.Time().Add(time.Minute) // the API server's leeway
	}
	return id, nil
}

// askKubernetes makes one call, which needs the permission named.
func askKubernetes[T any](ctx context.Context, v *kubernetesVerifier, method, path string, body []byte, permission string) (out T, _ error) {
	fail := func(err error) (T, error) { return out, undecided("the Kubernetes API", err) }
	reviewer := v.config.ServiceAccountJWT
	if v.tokenFile != "" {
		text, err := textenc.ReadFile(v.tokenFile, MaxBearer)
		if err != nil {
			return fail(errors.New("the server cannot read its own service account token"))
		}
		reviewer = strings.TrimSpace(text)
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(v.config.Host, "/")+path, bytes.NewReader(body))
	if err != nil {
		return fail(errors.New("the method's Host is malformed"))
	}
	req.Header = http.Header{"Authorization": {"Bearer " + reviewer}, "Content-Type": {"application/json"}, "Accept": {"application/json"}}
	switch got, err := exchange(v.client, req); {
	case err != nil:
		return fail(err)
	case got.status == http.StatusUnauthorized:
		return fail(errors.New("it refuses the method's ServiceAccountJWT, which may have expired"))
	case got.status == http.StatusForbidden:
		return fail(fmt.Errorf("the method's service account needs the permission to %s", permission))
	case got.status == http.StatusNotFound && method == http.MethodGet:
		return out, refused("lookup failed: the service account no longer exists")
	case got.status/100 != 2:
		return fail(fmt.Errorf("it answered with status %d", got.status))
	case json.Unmarshal(got.body, &out) != nil:
		return fail(errors.New("its answer is not the expected JSON"))
	}
	return out, nil
}
