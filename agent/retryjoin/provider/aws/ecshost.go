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
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"example.com/muster/agent/retryjoin"
)

// addHostTasks adds bridge- and host-mode tasks, which are reached through their container instances.
func (p *provider) addHostTasks(ctx context.Context, api clients, cluster string, tasks []types.Task, result *retryjoin.Result) error {
	hosts, err := p.hostAddrs(ctx, api, cluster, tasks)
	for _, task := range tasks {
		addrs := hosts[sdk.ToString(task.ContainerInstanceArn)]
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
func (p *provider) hostAddrs(ctx context.Context, api clients, cluster string, tasks []types.Task) (map[string][]string, error) {
	hosts := map[string][]string{}
	for _, task := range tasks {
		hosts[sdk.ToString(task.ContainerInstanceArn)] = nil
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(hosts)), ecsBatch) {
		described, err := api.ecs.DescribeContainerInstances(ctx, &ecs.DescribeContainerInstancesInput{Cluster: &cluster, ContainerInstances: batch})
		if err != nil {
			return hosts, explain("ecs:DescribeContainerInstances", err)
		}
		arns := map[string][]string{} // by instance ID; an instance may register more than once
		for _, host := range described.ContainerInstances {
			if id := sdk.ToString(host.Ec2InstanceId); strings.HasPrefix(id, "i-") {
				arns[id] = append(arns[id], sdk.ToString(host.ContainerInstanceArn))
			}
		}
		if len(arns) == 0 {
			continue
		}
		// As a filter, unlike as InstanceIds, one unknown ID does not fail the call.
		byID := []ec2types.Filter{filter("instance-id", slices.Sorted(maps.Keys(arns))...)}
		err = api.eachInstance(ctx, byID, func(in ec2types.Instance) {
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
func hostPort(task types.Task, gossipPort int) (int, error) {
	remapped := false
	for _, container := range task.Containers {
		for _, binding := range container.NetworkBindings {
			first, last := portRange(binding.ContainerPort, binding.ContainerPortRange)
			onHost, _ := portRange(binding.HostPort, binding.HostPortRange)
			if binding.Protocol != types.TransportProtocolUdp && first <= gossipPort && gossipPort <= last {
				return onHost + gossipPort - first, nil
			}
			remapped = remapped || onHost != first
		}
	}
	switch {
	case remapped:
		return 0, fmt.Errorf("it maps no TCP port %d; port= names the container's gossip port", gossipPort)
	case sdk.ToString(task.LastStatus) != "RUNNING":
		return 0, errors.New("it is starting, and its ports are not known yet")
	}
	return gossipPort, nil // host mode needs no mapping
}

// portRange reads a binding's single port, or else its "first-last".
func portRange(single *int32, span *string) (first, last int) {
	if _, err := fmt.Sscanf(sdk.ToString(span), "%d-%d", &first, &last); err == nil {
		return first, last
	}
	return int(sdk.ToInt32(single)), int(sdk.ToInt32(single))
}
