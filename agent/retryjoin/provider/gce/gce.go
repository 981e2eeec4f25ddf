// Package gce finds Compute Engine instances by network tag or label: provider=gce.
//
// It is meant for outside programs that choose which providers to link.
package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// An instance in full is several kilobytes, and its metadata may hold secrets.
const wantedFields = "nextPageToken,unreachables,items/*/instances(name,status,labels,tags/items,networkInterfaces(networkIP,ipv6Address))"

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

type instancePage struct {
	Items         map[string]struct{ Instances []instance } // by "zones/NAME"
	NextPageToken string
	Unreachables  []string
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
	caller := restapi.Caller{Client: p.client, Token: token,
		Permission: "compute.instances.list in project " + project + " (a VM also needs the access scope compute.readonly)"}
	query := url.Values{"returnPartialSuccess": {"true"}, "fields": {wantedFields}}
	if p.args.Has("label_key") {
		query.Set("filter", fmt.Sprintf("labels.%s = %q", p.args.Get("label_key"), p.args.Get("label_value")))
	}
	var unreachable []string
	err = restapi.Pages(func(cursor string) (string, error) {
		if cursor != "" {
			query.Set("pageToken", cursor)
		}
		page, err := restapi.GetJSON[instancePage](ctx, caller,
			restapi.Join(p.endpoint, query, "compute", "v1", "projects", project, "aggregated", "instances"))
		for _, zone := range slices.Sorted(maps.Keys(page.Items)) {
			if p.zones.MatchString(path.Base(zone)) {
				p.add(&result, page.Items[zone].Instances)
			}
		}
		for _, zone := range page.Unreachables {
			if p.zones.MatchString(path.Base(zone)) {
				unreachable = append(unreachable, path.Base(zone))
			}
		}
		return page.NextPageToken, err
	})
	p.token.ForgetIfRefused(err)
	if err == nil && len(unreachable) > 0 {
		err = fmt.Errorf("the API could not list %s", strings.Join(unreachable, ", "))
	}
	return result, err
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
