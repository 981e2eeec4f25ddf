package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"example.com/muster/agent/retryjoin"
)

// addHostTasks adds bridge- and host-mode tasks, which are reached through their container instances.
func (p *provider) addHostTasks(ctx context.Context, api clients, cluster string, tasks []ecsTask, result *retryjoin.Result) error {
	hosts, err := p.hostAddrs(ctx, api, cluster, tasks)
	for _, task := range tasks {
		addrs := hosts[task.ContainerInstanceARN]
		port, portErr := hostPort(task, int(retryjoin.GossipPort(ctx)))
		switch {
		case portErr != nil:
			result.Skipped = append(result.Skipped, skipTask(task, portErr.Error()))
		case len(addrs) == 0:
			result.Skipped = append(result.Skipped, skipTask(task, "no address was found for its container instance"))
		default:
			result.Addrs = append(result.Addrs, net.JoinHostPort(addrs[0], strconv.Itoa(port)))
		}
	}
	return err
}

// hostAddrs returns the addresses of the tasks' container instances, by ARN.
func (p *provider) hostAddrs(ctx context.Context, api clients, cluster string, tasks []ecsTask) (map[string][]string, error) {
	hosts := map[string][]string{}
	for _, task := range tasks {
		hosts[task.ContainerInstanceARN] = nil
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(hosts)), ecsBatch) {
		described, err := api.ecs.call(ctx, "DescribeContainerInstances", ecsRequest{Cluster: cluster, ContainerInstances: batch})
		if err != nil {
			return hosts, err
		}
		arns := map[string][]string{} // by instance ID; an instance may register more than once
		for _, host := range described.ContainerInstances {
			if id := host.EC2InstanceID; strings.HasPrefix(id, "i-") {
				arns[id] = append(arns[id], host.ContainerInstanceARN)
			}
		}
		if len(arns) == 0 {
			continue
		}
		// As a filter, unlike as InstanceIds, one unknown ID does not fail the call.
		byID := []types.Filter{filter("instance-id", slices.Sorted(maps.Keys(arns))...)}
		err = api.eachInstance(ctx, byID, func(in types.Instance) {
			for _, arn := range arns[sdk.ToString(in.InstanceId)] {
				hosts[arn], _ = p.instanceAddrs(in)
			}
		})
		if err != nil {
			return hosts, err
		}
	}
	return hosts, nil
}

// hostPort returns the port on the container instance that leads to the task's gossip port.
func hostPort(task ecsTask, gossipPort int) (int, error) {
	remapped := false
	for _, container := range task.Containers {
		for _, binding := range container.NetworkBindings {
			first, last := portRange(binding.ContainerPort, binding.ContainerPortRange)
			onHost, _ := portRange(binding.HostPort, binding.HostPortRange)
			if binding.Protocol != "udp" && first <= gossipPort && gossipPort <= last {
				return onHost + gossipPort - first, nil
			}
			remapped = remapped || onHost != first
		}
	}
	switch {
	case remapped:
		return 0, fmt.Errorf("it maps no TCP port %d; port= names the container's gossip port", gossipPort)
	case task.LastStatus != "RUNNING":
		return 0, errors.New("it is starting, and its ports are not known yet")
	}
	return gossipPort, nil // host mode needs no mapping
}

// portRange reads a binding's single port, or else its "first-last".
func portRange(single int, span string) (first, last int) {
	if _, err := fmt.Sscanf(span, "%d-%d", &first, &last); err == nil {
		return first, last
	}
	return single, single
}
