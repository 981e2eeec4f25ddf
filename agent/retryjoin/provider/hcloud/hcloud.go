// Package hcloud finds Hetzner Cloud servers by label: provider=hcloud.
//
// It is meant for outside programs that choose which providers to link.
package hcloud

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "hcloud",
		Keys: []retryjoin.Key{
			{Name: "label_selector", Mistakes: []string{"label", "label_key", "tag_key", "tag_name", "selector"}},
			{Name: "location", Mistakes: []string{"region", "datacenter"}},
			{Name: "address_type", Values: []string{"private_v4", "public_v4", "public_v6"}, Mistakes: []string{"addr_type"}},
			{Name: "api_token", Required: true, Secret: true, Env: "HCLOUD_TOKEN", Mistakes: []string{"token", "auth_token", "api_key"}},
			{Name: "endpoint", Local: true, Env: "HCLOUD_ENDPOINT"},
		},
		New: func(args retryjoin.Args) (retryjoin.Provider, error) {
			endpoint, err := restapi.URL(args, "endpoint", "https://api.hetzner.cloud")
			if err != nil {
				return nil, err
			}
			endpoint.Path = strings.TrimSuffix(strings.TrimRight(endpoint.Path, "/"), "/v1")
			return &provider{args, endpoint, restapi.NewClient()}, nil
		},
	}
}

type provider struct {
	args     retryjoin.Args
	endpoint *url.URL
	client   *http.Client
}

type serverPage struct {
	Servers []server
	Meta    struct {
		Pagination struct {
			NextPage int `json:"next_page"`
		}
	}
}

type server struct {
	Name, Status string
	// The API has named the location in both of these places.
	Location   struct{ Name string }
	Datacenter struct{ Location struct{ Name string } }
	PrivateNet []struct{ IP string }                    `json:"private_net"`
	PublicNet  struct{ IPv4, IPv6 struct{ IP string } } `json:"public_net"`
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	selector, location := p.args.Get("label_selector"), p.args.Get("location")
	result := retryjoin.Result{Query: fmt.Sprintf("Hetzner servers with labels %s in location %s", cmp.Or(selector, "(any)"), cmp.Or(location, "(any)"))}
	token, err := p.args.Secret("api_token")
	if err != nil {
		return result, err
	}
	caller := restapi.Caller{Client: p.client, Token: token, Permission: "the Read permission in the servers' project"}
	query := url.Values{"per_page": {"50"}}
	if selector != "" {
		query.Set("label_selector", selector)
	}
	err = restapi.Pages(func(number string) (string, error) {
		query.Set("page", cmp.Or(number, "1"))
		page, err := restapi.GetJSON[serverPage](ctx, caller, restapi.Join(p.endpoint, query, "v1", "servers"))
		for _, s := range page.Servers {
			if location == "" || strings.EqualFold(cmp.Or(s.Location.Name, s.Datacenter.Location.Name), location) {
				p.add(&result, s)
			}
		}
		if next := page.Meta.Pagination.NextPage; next > 0 {
			return strconv.Itoa(next), err
		}
		return "", err
	})
	return result, err
}

func (p *provider) add(result *retryjoin.Result, s server) {
	addressType := cmp.Or(p.args.Get("address_type"), "private_v4")
	switch addr := s.address(addressType); {
	case s.Status != "running":
		result.Skipped = append(result.Skipped, retryjoin.Skip{Name: s.Name, Why: "its status is " + s.Status})
	case addr == "":
		result.Skipped = append(result.Skipped, retryjoin.Skip{Name: s.Name, Why: "it has no " + addressType + " address"})
	default:
		result.Addrs = append(result.Addrs, addr)
	}
}

func (s server) address(addressType string) string {
	switch {
	case addressType == "public_v4":
		return s.PublicNet.IPv4.IP
	case addressType == "public_v6":
		// A server gets a /64, and Hetzner's images take its first address.
		if block, err := netip.ParsePrefix(s.PublicNet.IPv6.IP); err == nil {
			return block.Masked().Addr().Next().String()
		}
	case len(s.PrivateNet) > 0:
		return s.PrivateNet[0].IP
	}
	return ""
}
