package aws

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

const (
	stateFilter      = "instance-state-name"
	instancesPerPage = 500
)

func (p *provider) lookupInstances(ctx context.Context, api clients) (retryjoin.Result, error) {
	filters := p.instanceFilters()
	result := retryjoin.Result{Query: "running EC2 instances in " + api.region + " with"}
	for _, f := range filters {
		result.Query += fmt.Sprintf(" %s=%s", *f.Name, strings.Join(f.Values, ","))
	}
	err := api.eachInstance(ctx, filters, func(in types.Instance) {
		addrs, why := p.instanceAddrs(in)
		result.Addrs = append(result.Addrs, addrs...)
		if why != "" {
			result.Skipped = append(result.Skipped, retryjoin.Skip{Name: sdk.ToString(in.InstanceId), Why: why})
		}
	})
	return result, err
}

func (p *provider) instanceFilters() []types.Filter {
	var filters []types.Filter
	for _, key := range slices.Sorted(maps.Keys(p.tags)) {
		if value := p.tags[key]; value != "" {
			filters = append(filters, filter("tag:"+key, value))
		} else {
			filters = append(filters, filter("tag-key", key))
		}
	}
	if p.args.Has("asg") {
		filters = append(filters, filter("tag:aws:autoscaling:groupName", p.args.Get("asg")))
	}
	others := p.args.Family("filter:")
	for _, name := range slices.Sorted(maps.Keys(others)) {
		filters = append(filters, filter(name, strings.Split(others[name], ",")...))
	}
	return filters
}

func filter(name string, values ...string) types.Filter {
	return types.Filter{Name: &name, Values: values}
}

// eachInstance visits the running instances that match all filters.
func (api clients) eachInstance(ctx context.Context, filters []types.Filter, visit func(types.Instance)) error {
	input := &ec2.DescribeInstancesInput{
		Filters:    append(slices.Clone(filters), filter(stateFilter, "running")),
		MaxResults: sdk.Int32(instancesPerPage),
		// An account may hide the instances that ECS or EKS manages for it.
		IncludeManagedResources: sdk.Bool(true),
	}
	return restapi.Pages(func(cursor string) (string, error) {
		input.NextToken = optional(cursor)
		page, err := api.ec2.DescribeInstances(ctx, input)
		if err != nil {
			return "", explain("ec2:DescribeInstances", err)
		}
		for _, reservation := range page.Reservations {
			for _, in := range reservation.Instances {
				visit(in)
			}
		}
		return sdk.ToString(page.NextToken), nil
	})
}

// instanceAddrs returns an instance's addresses of the chosen type, or why there are none.
func (p *provider) instanceAddrs(in types.Instance) (addrs []string, why string) {
	if in.State != nil && in.State.Name != types.InstanceStateNameRunning {
		return nil, "it is " + string(in.State.Name)
	}
	addrType := cmp.Or(p.args.Get("addr_type"), "private_v4")
	switch addrType {
	case "private_v4":
		addrs = []string{sdk.ToString(in.PrivateIpAddress)}
	case "public_v4":
		addrs = []string{sdk.ToString(in.PublicIpAddress)}
	case "public_v6":
		addrs = []string{sdk.ToString(in.Ipv6Address)}
		for _, nic := range in.NetworkInterfaces {
			for _, ip := range nic.Ipv6Addresses {
				addrs = append(addrs, sdk.ToString(ip.Ipv6Address))
			}
		}
	}
	if addrs = slices.DeleteFunc(addrs, func(addr string) bool { return addr == "" }); len(addrs) == 0 {
		return nil, "it has no " + addrType + " address"
	}
	return addrs, ""
}

func optional(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}
