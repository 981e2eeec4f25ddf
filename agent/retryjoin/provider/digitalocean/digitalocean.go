// Package digitalocean finds Droplets by tag: provider=digitalocean.
//
// It is meant for outside programs that choose which providers to link.
package digitalocean

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "digitalocean",
		Keys: []retryjoin.Key{
			{Name: "tag_name", Mistakes: []string{"tag", "tag_key", "tag_value"}},
			{Name: "region"},
			{Name: "address_type", Values: []string{"private_v4", "public_v4", "public_v6"}, Mistakes: []string{"addr_type"}},
			{Name: "api_token", Required: true, Secret: true, Env: "DIGITALOCEAN_TOKEN", Mistakes: []string{"token", "auth_token", "api_key"}},
			{Name: "endpoint", Local: true},
		},
		New: func(args retryjoin.Args) (retryjoin.Provider, error) {
			endpoint, err := restapi.URL(args, "endpoint", "https://api.digitalocean.com")
			if err != nil {
				return nil, err
			}
			endpoint.Path = strings.TrimSuffix(strings.TrimRight(endpoint.Path, "/"), "/v2")
			return &provider{args, endpoint, restapi.NewClient()}, nil
		},
	}
}

type provider struct {
	args     retryjoin.Args
	endpoint *url.URL
	client   *http.Client
}

type dropletPage struct {
	Droplets []droplet
	Links    struct{ Pages struct{ Next string } }
}

type droplet struct {
	Name, Status string
	Region       struct{ Slug string }
	Networks     struct{ V4, V6 []network }
}

type network struct {
	IP   string `json:"ip_address"`
	Type string
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	tag, region := p.args.Get("tag_name"), p.args.Get("region")
	result := retryjoin.Result{Query: fmt.Sprintf("Droplets with tag %s in region %s", cmp.Or(tag, "(any)"), cmp.Or(region, "(any)"))}
	token, err := p.args.Secret("api_token")
	if err != nil {
		return result, err
	}
	caller := restapi.Caller{Client: p.client, Token: token, Permission: "the scope droplet:read"}
	query := url.Values{"per_page": {"200"}}
	if tag != "" {
		query.Set("tag_name", tag)
	}
	// Pages are counted here: following the reply's link would let it direct the token elsewhere.
	number := 0
	err = restapi.Pages(func(string) (string, error) {
		number++
		query.Set("page", strconv.Itoa(number))
		page, err := restapi.GetJSON[dropletPage](ctx, caller, restapi.Join(p.endpoint, query, "v2", "droplets"))
		for _, d := range page.Droplets {
			if region == "" || strings.EqualFold(d.Region.Slug, region) {
				p.add(&result, d)
			}
		}
		return page.Links.Pages.Next, err
	})
	return result, err
}

func (p *provider) add(result *retryjoin.Result, d droplet) {
	if d.Status != "active" {
		result.Skipped = append(result.Skipped, retryjoin.Skip{Name: d.Name, Why: "its status is " + d.Status})
		return
	}
	addressType := cmp.Or(p.args.Get("address_type"), "private_v4")
	scope, family, _ := strings.Cut(addressType, "_")
	networks := d.Networks.V4
	if family == "v6" {
		networks = d.Networks.V6
	}
	for _, n := range networks {
		if n.Type == scope {
			result.Addrs = append(result.Addrs, n.IP)
			return
		}
	}
	result.Skipped = append(result.Skipped, retryjoin.Skip{Name: d.Name, Why: "it has no " + addressType + " address"})
}
