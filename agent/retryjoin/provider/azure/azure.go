// Package azure finds virtual machines by their network interfaces' tags, or in a scale set: provider=azure.
//
// It is meant for outside programs that choose which providers to link.
package azure

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "azure",
		Keys: []retryjoin.Key{
			{Name: "tag_name", Mistakes: []string{"tag_key"}},
			{Name: "tag_value"},
			{Name: "resource_group"},
			{Name: "vm_scale_set", Mistakes: []string{"vmss", "scale_set"}},
			{Name: "subscription_id", Env: "ARM_SUBSCRIPTION_ID"},
			{Name: "tenant_id", Env: "ARM_TENANT_ID"},
			{Name: "client_id", Env: "ARM_CLIENT_ID"},
			{Name: "secret_access_key", Secret: true, Env: "ARM_CLIENT_SECRET", Mistakes: []string{"client_secret", "access_key_secret"}},
			{Name: "endpoint", Local: true},
			{Name: "authority_host", Local: true, Env: "AZURE_AUTHORITY_HOST"},
			{Name: "metadata_endpoint", Local: true, Env: "AZURE_POD_IDENTITY_AUTHORITY_HOST"},
			{Name: "msft_telemetry_opt_in"}, // go-discover's; nothing is sent either way
		},
		Timeout: 2 * retryjoin.DefaultTimeout, // a login and two subscription-wide lists
		New:     newProvider,
	}
}

type provider struct {
	args     retryjoin.Args
	endpoint *url.URL
	login    *login
}

func newProvider(args retryjoin.Args) (retryjoin.Provider, error) {
	byTag, bySet := args.Has("tag_name"), args.Has("vm_scale_set")
	if byTag == bySet || byTag != args.Has("tag_value") || bySet && !args.Has("resource_group") {
		return nil, errors.New("give either tag_name= and tag_value=, or resource_group= and vm_scale_set=")
	}
	endpoint, err := restapi.URL(args, "endpoint", "https://"+publicCloud)
	if err != nil {
		return nil, err
	}
	login, err := newLogin(args, endpoint)
	if err != nil {
		return nil, err
	}
	return &provider{args, endpoint, login}, nil
}

type networkInterface struct {
	Name       string
	Tags       map[string]string
	Properties struct {
		VirtualMachine   struct{ ID string }
		IPConfigurations []struct {
			Properties struct{ PrivateIPAddress string }
		}
	}
}

type machine struct {
	ID         string
	Properties struct {
		InstanceView struct{ Statuses []struct{ Code string } }
	}
}

// listing is one list request and the action that it needs.
type listing struct {
	url, action string
}

func (p *provider) Lookup(ctx context.Context) (result retryjoin.Result, err error) {
	token, err := p.login.token(ctx)
	if err != nil {
		return result, err
	}
	defer func() { p.login.cache.ForgetIfRefused(err) }()
	subscription, err := p.login.subscription(ctx)
	if err != nil {
		return result, err
	}
	result.Query = p.describe(subscription)
	interfaces, machines := p.listings(subscription)

	var matches []networkInterface
	err = list(ctx, p, token, interfaces, func(nic networkInterface) {
		if p.matches(nic) {
			matches = append(matches, nic)
		}
	})
	power := map[string]string{} // by machine ID, whose case differs between the APIs
	if err == nil && len(matches) > 0 {
		err = list(ctx, p, token, machines, func(vm machine) { power[strings.ToLower(vm.ID)] = vm.powerState() })
		// Roles written for go-discover cannot read machines, and must keep working.
		if restapi.ReasonOf(err) == retryjoin.ReasonAccessDenied {
			result.Query += " (stopped machines too, for lack of " + machines.action + ")"
			err = nil
		}
	}
	for _, nic := range matches {
		nic.addTo(&result, power[strings.ToLower(nic.Properties.VirtualMachine.ID)])
	}
	return result, err
}

func (p *provider) describe(subscription string) string {
	text := "Azure network interfaces in subscription " + subscription
	for _, key := range []string{"resource_group", "vm_scale_set", "tag_name", "tag_value"} {
		if p.args.Has(key) {
			text += " " + key + "=" + p.args.Get(key)
		}
	}
	return text
}

func (p *provider) listings(subscription string) (interfaces, machines listing) {
	const computeVersion = "2024-11-01"
	at := func(query url.Values, elements ...[]string) string {
		return restapi.Join(p.endpoint, query, slices.Concat(elements...)...)
	}
	whole := []string{"subscriptions", subscription}
	scope := whole
	if p.args.Has("resource_group") {
		scope = slices.Concat(whole, []string{"resourceGroups", p.args.Get("resource_group")})
	}
	if !p.args.Has("vm_scale_set") {
		interfaces.url = at(url.Values{"api-version": {"2024-05-01"}}, scope, []string{"providers", "Microsoft.Network", "networkInterfaces"})
		interfaces.action = "Microsoft.Network/networkInterfaces/read"
		machines.url = at(url.Values{"api-version": {computeVersion}, "statusOnly": {"true"}}, whole, []string{"providers", "Microsoft.Compute", "virtualMachines"})
		machines.action = "Microsoft.Compute/virtualMachines/read"
		return interfaces, machines
	}
	set := []string{"providers", "Microsoft.Compute", "virtualMachineScaleSets", p.args.Get("vm_scale_set")}
	interfaces.url = at(url.Values{"api-version": {"2018-10-01"}}, scope, set, []string{"networkInterfaces"})
	interfaces.action = "Microsoft.Compute/virtualMachineScaleSets/networkInterfaces/read"
	machines.url = at(url.Values{"api-version": {computeVersion}, "$expand": {"instanceView"}}, scope, set, []string{"virtualMachines"})
	machines.action = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read"
	return interfaces, machines
}

// list visits every item on every page.
func list[T any](ctx context.Context, p *provider, token string, l listing, visit func(T)) error {
	type page struct {
		Value    []T
		NextLink string
	}
	caller := restapi.Caller{Client: p.login.client, Token: token, Permission: "a role with " + l.action}
	return restapi.Pages(func(link string) (string, error) {
		if link == "" {
			link = l.url
		} else if next, err := url.Parse(link); err != nil || !restapi.SameOrigin(next, p.endpoint) {
			return "", fmt.Errorf("the link to the next page leads away from %s", p.endpoint.Host)
		}
		reply, err := restapi.GetJSON[page](ctx, caller, strings.ReplaceAll(link, " ", "%20"))
		for _, item := range reply.Value {
			visit(item)
		}
		return reply.NextLink, err
	})
}

func (p *provider) matches(nic networkInterface) bool {
	for name, value := range nic.Tags {
		// Azure ignores the case of a tag's name, but not of its value.
		if strings.EqualFold(name, p.args.Get("tag_name")) && value == p.args.Get("tag_value") {
			return true
		}
	}
	return p.args.Has("vm_scale_set")
}

// addTo keeps an interface whose machine's power state is unknown.
func (nic networkInterface) addTo(result *retryjoin.Result, power string) {
	why := "it has no private address"
	switch {
	case nic.Properties.VirtualMachine.ID == "":
		why = "it is attached to no machine"
	case power != "" && power != "unknown" && power != "running":
		why = "its machine is " + power
	default:
		for _, config := range nic.Properties.IPConfigurations {
			if ip := config.Properties.PrivateIPAddress; ip != "" {
				result.Addrs, why = append(result.Addrs, ip), ""
			}
		}
	}
	if why != "" {
		result.Skipped = append(result.Skipped, retryjoin.Skip{Name: nic.Name, Why: why})
	}
}

func (vm machine) powerState() string {
	for _, status := range vm.Properties.InstanceView.Statuses {
		// The reference has both "PowerState/running" and "PowerState/Running".
		if state, ok := strings.CutPrefix(strings.ToLower(status.Code), "powerstate/"); ok {
			return state
		}
	}
	return ""
}
