// Package gce finds Compute Engine instances by network tag or label: provider=gce.
//
// It is meant for outside programs that choose which providers to link.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "gce",
		Keys: []retryjoin.Key{
			{Name: "project_name", Mistakes: []string{"project", "project_id"}},
			{Name: "tag_value", Mistakes: []string{"tag", "tag_key", "tag_name"}},
			{Name: "label_key"},
			{Name: "label_value"},
			{Name: "zone_pattern", Mistakes: []string{"zone", "region"}},
			{Name: "credentials_file", Local: true, Env: "GOOGLE_APPLICATION_CREDENTIALS"},
			{Name: "endpoint", Local: true},
		},
		New: newProvider,
	}
}

type provider struct {
	args     retryjoin.Args
	endpoint *url.URL
	zones    *regexp.Regexp
	client   *http.Client
	token    restapi.TokenCache
}

func newProvider(args retryjoin.Args) (retryjoin.Provider, error) {
	if args.Has("label_key") != args.Has("label_value") {
		return nil, errors.New("label_key and label_value go together")
	}
	if !args.Has("tag_value") && !args.Has("label_key") {
		return nil, errors.New("say which instances: add tag_value=, or label_key= and label_value=")
	}
	zones, err := regexp.Compile("^(?:" + cmp.Or(args.Get("zone_pattern"), ".*") + ")$")
	if err != nil {
		return nil, errors.New("zone_pattern must be a regular expression, such as us-west1-.*")
	}
	endpoint, err := restapi.URL(args, "endpoint", "https://compute.googleapis.com")
	if err != nil {
		return nil, err
	}
	endpoint.Path = strings.TrimSuffix(strings.TrimRight(endpoint.Path, "/"), "/compute/v1")
	return &provider{args: args, endpoint: endpoint, zones: zones, client: restapi.NewClient()}, nil
}

type instance struct {
	Name, Status      string
	Labels            map[string]string
	Tags              struct{ Items []string }
	NetworkInterfaces []struct{ NetworkIP, IPv6Address string }
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	project, token, err := p.login(ctx)
	if err != nil {
		return retryjoin.Result{}, err
	}
	result := retryjoin.Result{Query: p.describe(project)}
	api := compute{endpoint: p.endpoint, project: project, caller: restapi.Caller{Client: p.client, Token: token,
		Permission: "compute.instances.list in project " + project + " (a VM also needs the access scope compute.readonly)"}}
	instances, err := p.list(ctx, api, p.filter(true))
	if p.args.Has("tag_value") && restapi.HasStatus(err, http.StatusBadRequest) {
		// Google does not document a filter on tags, and has refused other forms of one.
		instances, err = p.list(ctx, api, p.filter(false))
	}
	p.add(&result, instances)
	p.token.ForgetIfRefused(err)
	return result, err
}

// list asks only the zones that match, if it can find out which those are.
func (p *provider) list(ctx context.Context, api compute, filter string) ([]instance, error) {
	if p.args.Has("zone_pattern") {
		zones, err := api.zones(ctx, p.args.Get("zone_pattern"))
		if err == nil {
			return api.inZones(ctx, slices.DeleteFunc(zones, func(zone string) bool { return !p.zones.MatchString(zone) }), filter)
		}
		// compute.zones.list is optional.
		if restapi.ReasonOf(err) != retryjoin.ReasonAccessDenied && !restapi.HasStatus(err, http.StatusBadRequest) {
			return nil, err
		}
	}
	return api.inProject(ctx, p.zones.MatchString, filter)
}

// filter is what the API selects by. add checks the same again.
func (p *provider) filter(withTag bool) string {
	var terms []string
	if withTag && p.args.Has("tag_value") {
		terms = append(terms, fmt.Sprintf("tags.items:%q", p.args.Get("tag_value")))
	}
	if p.args.Has("label_key") {
		terms = append(terms, fmt.Sprintf("labels.%s=%q", p.args.Get("label_key"), p.args.Get("label_value")))
	}
	if len(terms) == 2 {
		return "(" + terms[0] + ") AND (" + terms[1] + ")"
	}
	return strings.Join(terms, "")
}

func (p *provider) describe(project string) string {
	text := "GCE instances in project " + project
	for _, key := range []string{"tag_value", "label_key", "label_value", "zone_pattern"} {
		if p.args.Has(key) {
			text += " " + key + "=" + p.args.Get(key)
		}
	}
	return text
}

func (p *provider) add(result *retryjoin.Result, instances []instance) {
	tag, label := p.args.Get("tag_value"), p.args.Get("label_key")
	for _, in := range instances {
		switch {
		case tag != "" && !slices.Contains(in.Tags.Items, tag):
		case label != "" && in.Labels[label] != p.args.Get("label_value"):
		case in.Status != "RUNNING":
			result.Skipped = append(result.Skipped, retryjoin.Skip{Name: in.Name, Why: "its status is " + in.Status})
		case in.address() == "":
			result.Skipped = append(result.Skipped, retryjoin.Skip{Name: in.Name, Why: "it has no internal address"})
		default:
			result.Addrs = append(result.Addrs, in.address())
		}
	}
}

func (in instance) address() string {
	if len(in.NetworkInterfaces) == 0 {
		return ""
	}
	return cmp.Or(in.NetworkInterfaces[0].NetworkIP, in.NetworkInterfaces[0].IPv6Address)
}
