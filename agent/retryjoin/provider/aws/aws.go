// Package aws finds EC2 instances and ECS tasks (provider=aws), and this host's own address.
//
// It is meant for outside programs that choose which providers to link.
package aws

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "aws",
		Keys: []retryjoin.Key{
			{Name: "service", Values: []string{"ec2", "ecs"}},
			{Name: "region"},
			{Name: "tag_key", Mistakes: []string{"tag_name", "tag"}},
			{Name: "tag_value"},
			{Name: "tag:"},
			{Name: "filter:"},
			{Name: "asg", Mistakes: []string{"asg_name", "autoscaling_group", "auto_scaling_group"}},
			{Name: "addr_type", Values: []string{"private_v4", "public_v4", "public_v6"}, Mistakes: []string{"address_type"}},
			{Name: "ecs_cluster", Mistakes: []string{"cluster"}},
			{Name: "ecs_service", Mistakes: []string{"service_name"}},
			{Name: "ecs_family", Mistakes: []string{"family"}},
			{Name: "access_key_id", Secret: true},
			{Name: "secret_access_key", Secret: true, Mistakes: []string{"access_key_secret"}},
			{Name: "session_token", Secret: true},
			{Name: "profile", Local: true},
			{Name: "endpoint", Local: true},
			{Name: "ec2_endpoint", Local: true},
			{Name: "dual_stack"},
		},
		New: newProvider,
	}
}

type provider struct {
	args      retryjoin.Args
	ecs       bool
	dualStack bool
	// tags maps each required tag to its value, or to "" for any value.
	tags map[string]string
	// session is kept while it works, for the sake of its cached credentials.
	session *session
}

func newProvider(args retryjoin.Args) (retryjoin.Provider, error) {
	p := &provider{args: args, ecs: args.Get("service") == "ecs", tags: args.Family("tag:")}
	if key := args.Get("tag_key"); key != "" {
		if _, twice := p.tags[key]; twice {
			return nil, errors.New("tag_key names the same tag as a tag:NAME key")
		}
		p.tags[key] = args.Get("tag_value")
	}
	var err error
	if p.dualStack, err = args.Bool("dual_stack"); err != nil {
		return nil, err
	}
	for _, key := range []string{"endpoint", "ec2_endpoint"} {
		if _, err := restapi.URL(args, key, ""); err != nil && args.Has(key) {
			return nil, err
		}
	}
	if err := p.check(); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *provider) check() error {
	args, filters := p.args, p.args.Family("filter:")
	forEC2 := len(filters) > 0 || args.Has("asg")
	_, setsState := filters[stateFilter]
	switch {
	// The region becomes part of the host name that credentials are sent to.
	case strings.Trim(args.Get("region"), "abcdefghijklmnopqrstuvwxyz0123456789-") != "":
		return errors.New("region must be a name such as eu-west-1")
	case args.Has("tag_value") && !args.Has("tag_key"):
		return errors.New("tag_value needs tag_key")
	case args.Has("access_key_id") != args.Has("secret_access_key"), args.Has("session_token") && !args.Has("access_key_id"):
		return errors.New("give both access_key_id and secret_access_key, or no credentials to use the SDK's chain")
	case p.ecs && forEC2:
		return errors.New("asg= and filter:NAME= select instances, and cannot be used with service=ecs")
	case !p.ecs && (args.Has("ecs_cluster") || args.Has("ecs_service") || args.Has("ecs_family")):
		return errors.New("ecs_cluster, ecs_service and ecs_family need service=ecs")
	case !p.ecs && args.Has("ec2_endpoint"):
		return errors.New("ec2_endpoint needs service=ecs; for instances, write endpoint=")
	case !p.ecs && !forEC2 && len(p.tags) == 0:
		return errors.New("say which instances: add tag_key= and tag_value=, tag:NAME=, asg= or filter:NAME=; " +
			"if they are in other list items, merge the items into one string")
	case setsState:
		return errors.New("filter:" + stateFilter + " cannot be set: only running instances are joined")
	}
	for name, value := range filters {
		if value == "" {
			return fmt.Errorf("filter:%s has no value", name)
		}
	}
	return nil
}

func (p *provider) Lookup(ctx context.Context) (result retryjoin.Result, err error) {
	if p.session == nil {
		if p.session, err = p.newSession(ctx); err != nil {
			return result, err
		}
	}
	api, err := p.clients(ctx)
	switch {
	case err != nil:
	case p.ecs:
		result, err = p.lookupTasks(ctx, api)
	default:
		result, err = p.lookupInstances(ctx, api)
	}
	// Start over after a failure, in case credentials have since been delivered or replaced.
	if err != nil && restapi.ReasonOf(err) != retryjoin.ReasonThrottled {
		p.session = nil
	}
	return result, err
}
