// Package k8s finds Kubernetes pods: provider=k8s.
//
// It is meant for outside programs that choose which providers to link.
package k8s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

const (
	allNamespaces = "*"
	podsPerPage   = "200"
)

// Spec declares the provider.
func Spec() retryjoin.Spec { return spec("/var/run/secrets/kubernetes.io/serviceaccount") }

func spec(serviceAccountDir string) retryjoin.Spec {
	return retryjoin.Spec{
		Name: "k8s",
		Keys: []retryjoin.Key{
			{Name: "kubeconfig", Local: true},
			{Name: "context", Local: true},
			{Name: "namespace"},
			{Name: "label_selector", Mistakes: []string{"selector", "labels", "tag_key"}},
			{Name: "field_selector"},
			{Name: "host_network"},
		},
		New: func(args retryjoin.Args) (retryjoin.Provider, error) { return newProvider(args, serviceAccountDir) },
	}
}

type provider struct {
	args              retryjoin.Args
	hostNetwork       bool
	serviceAccountDir string
	// held is the last credential from a plug-in or an OIDC issuer.
	held credential
}

func newProvider(args retryjoin.Args, serviceAccountDir string) (retryjoin.Provider, error) {
	hostNetwork, err := args.Bool("host_network")
	if err != nil {
		return nil, err
	}
	if ns := args.Get("namespace"); ns != allNamespaces && strings.Trim(ns, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return nil, errors.New("namespace must be lower-case letters, digits and dashes, or * for all")
	}
	if _, err := labels.Parse(args.Get("label_selector")); err != nil {
		return nil, fmt.Errorf("label_selector: %w", err)
	}
	if _, err := fields.ParseSelector(args.Get("field_selector")); err != nil {
		return nil, fmt.Errorf("field_selector: %w", err)
	}
	return &provider{args: args, hostNetwork: hostNetwork, serviceAccountDir: serviceAccountDir}, nil
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	var result retryjoin.Result
	// Loading afresh is what follows a rotated token or a rewritten kubeconfig.
	config, namespace, err := p.loadConfig()
	if err != nil {
		return result, noCredentials(err)
	}
	namespace = cmp.Or(p.args.Get("namespace"), namespace, "default")
	if err := p.logIn(ctx, config); err != nil {
		return result, err
	}
	client, server, err := p.connect(config)
	if err != nil {
		return result, noCredentials(err)
	}
	result.Query = "pods in namespace " + namespace + " at " + server.Host

	query := url.Values{"limit": {podsPerPage}}
	for _, kind := range []string{"label", "field"} {
		if selector := p.args.Get(kind + "_selector"); selector != "" {
			query.Set(kind+"Selector", selector)
			result.Query += " with " + selector
		}
	}
	path, permission := []string{"api", "v1", "namespaces", namespace, "pods"}, "a Role with list on pods in namespace "+namespace
	if namespace == allNamespaces {
		path, permission = []string{"api", "v1", "pods"}, "a ClusterRole with list on pods"
	}
	caller := restapi.Caller{Client: client, Permission: permission}
	err = restapi.Pages(func(cursor string) (string, error) {
		if cursor != "" {
			query.Set("continue", cursor)
		}
		page, err := restapi.GetJSON[podList](ctx, caller, restapi.Join(server, query, path...))
		for _, pod := range page.Items {
			if addr, err := pod.address(p.hostNetwork, retryjoin.GossipPort(ctx)); err != nil {
				result.Skipped = append(result.Skipped, retryjoin.Skip{Name: "pod " + pod.Metadata.Name, Why: err.Error()})
			} else {
				result.Addrs = append(result.Addrs, addr)
			}
		}
		return page.Metadata.Continue, err
	})
	if restapi.HasStatus(err, http.StatusUnauthorized) {
		p.held.expire()
	}
	if !p.args.Has("namespace") && namespace != "default" {
		err = withNamespaceHint(result, err, namespace)
	}
	return result, err
}

// withNamespaceHint explains the failures that a string written for go-discover meets in another namespace.
func withNamespaceHint(result retryjoin.Result, err error, namespace string) error {
	hint := "with no namespace=, the agent searches its own, " + namespace + ", where go-discover searches default; " +
		"if the servers are elsewhere, add namespace=default or their namespace"
	if err == nil && len(result.Addrs)+len(result.Skipped) == 0 {
		return &retryjoin.Error{Reason: retryjoin.ReasonNoAddresses, Hint: "check the selectors; " + hint, Err: errors.New("no addresses from " + result.Query)}
	}
	if refusal, ok := errors.AsType[*retryjoin.Error](err); ok && restapi.HasStatus(err, http.StatusForbidden) {
		refusal.Hint += "; " + hint
	}
	return err
}

func (p *provider) connect(config *rest.Config) (*http.Client, *url.URL, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, nil, err
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return hidingTransport{next, p.args} })
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, nil, err
	}
	client := restapi.NewClient()
	client.Transport = transport
	return client, server, nil
}

// hidingTransport learns the token from the request, whichever file or plug-in supplied it.
type hidingTransport struct {
	next http.RoundTripper
	args retryjoin.Args
}

func (t hidingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	_, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	t.args.Hide(token)
	return t.next.RoundTrip(req)
}

func noCredentials(err error) error {
	return &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: err,
		Hint: "point kubeconfig= or KUBECONFIG at a working kubeconfig, or run in a pod that mounts its service account's token"}
}
