package gce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

const (
	// An instance in full is several kilobytes, and its metadata may hold secrets.
	instanceFields  = "(name,status,labels,tags/items,networkInterfaces(networkIP,ipv6Address))"
	zonesInParallel = 8
)

// compute makes the Compute API's list calls in one project.
type compute struct {
	caller   restapi.Caller
	endpoint *url.URL
	project  string
}

// page is one reply of a list call.
type page[T any] struct {
	Items         T
	NextPageToken string
	Unreachables  []string
}

func eachPage[T any](ctx context.Context, api compute, query url.Values, filter string, visit func(page[T]), elements ...string) error {
	if filter != "" {
		query.Set("filter", filter)
	}
	elements = append([]string{"compute", "v1", "projects", api.project}, elements...)
	return restapi.Pages(func(cursor string) (string, error) {
		if cursor != "" {
			query.Set("pageToken", cursor)
		}
		reply, err := restapi.GetJSON[page[T]](ctx, api.caller, restapi.Join(api.endpoint, query, elements...))
		visit(reply)
		return reply.NextPageToken, err
	})
}

// zones is a call of its own because one filter cannot hold both a regular expression and a tag.
func (api compute) zones(ctx context.Context, pattern string) (names []string, err error) {
	err = eachPage(ctx, api, url.Values{"fields": {"nextPageToken,items/name"}}, "name eq "+pattern, func(reply page[[]struct{ Name string }]) {
		for _, zone := range reply.Items {
			names = append(names, zone.Name)
		}
	}, "zones")
	return names, err
}

// inZones returns what it found in the other zones together with one zone's error.
func (api compute) inZones(ctx context.Context, zones []string, filter string) ([]instance, error) {
	found, errs := make([][]instance, len(zones)), make([]error, len(zones))
	var group errgroup.Group
	group.SetLimit(zonesInParallel)
	for i, zone := range zones {
		group.Go(func() error {
			err := eachPage(ctx, api, url.Values{"fields": {"nextPageToken,items" + instanceFields}}, filter, func(reply page[[]instance]) {
				found[i] = append(found[i], reply.Items...)
			}, "zones", zone, "instances")
			if err != nil {
				errs[i] = fmt.Errorf("zone %s: %w", zone, err)
			}
			return nil
		})
	}
	_ = group.Wait() // errs has them
	return slices.Concat(found...), errors.Join(errs...)
}

// inProject lists every zone in one call, and keeps those that are wanted.
func (api compute) inProject(ctx context.Context, wanted func(zone string) bool, filter string) (found []instance, err error) {
	var unreachable []string
	query := url.Values{"returnPartialSuccess": {"true"}, "fields": {"nextPageToken,unreachables,items/*/instances" + instanceFields}}
	err = eachPage(ctx, api, query, filter, func(reply page[map[string]struct{ Instances []instance }]) {
		for _, zone := range slices.Sorted(maps.Keys(reply.Items)) { // "zones/NAME"
			if wanted(path.Base(zone)) {
				found = append(found, reply.Items[zone].Instances...)
			}
		}
		for _, zone := range reply.Unreachables {
			if wanted(path.Base(zone)) {
				unreachable = append(unreachable, path.Base(zone))
			}
		}
	}, "aggregated", "instances")
	if err == nil && len(unreachable) > 0 {
		err = fmt.Errorf("the API could not list %s", strings.Join(unreachable, ", "))
	}
	return found, err
}
