package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"golang.org/x/sync/errgroup"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

const (
	// ecsBatch is the most that ECS describes in one call.
	ecsBatch           = 100
	clustersInParallel = 4
)

func (p *provider) lookupTasks(ctx context.Context, api clients) (retryjoin.Result, error) {
	result := retryjoin.Result{Query: p.describeTasks(api.region)}
	clusters, listErr := p.clusters(ctx, api)

	results, errs := make([]retryjoin.Result, len(clusters)), make([]error, len(clusters))
	var group errgroup.Group
	group.SetLimit(clustersInParallel)
	for i, cluster := range clusters {
		group.Go(func() error {
			// A panic on this goroutine would be out of the source's reach.
			defer func() {
				if r := recover(); r != nil {
					errs[i] = fmt.Errorf("the provider panicked: %v", r)
				}
			}()
			if results[i], errs[i] = p.lookupCluster(ctx, api, cluster); errs[i] != nil {
				errs[i] = fmt.Errorf("cluster %s: %w", path.Base(cluster), errs[i])
			}
			return nil
		})
	}
	_ = group.Wait() // one cluster's error must not stop the others
	for _, r := range results {
		result.Addrs = append(result.Addrs, r.Addrs...)
		result.Skipped = append(result.Skipped, r.Skipped...)
	}
	return result, errors.Join(append(errs, listErr)...)
}

func (p *provider) describeTasks(region string) string {
	text := "ECS tasks in " + region
	for _, key := range []string{"ecs_cluster", "ecs_service", "ecs_family"} {
		if p.args.Has(key) {
			text += " " + key + "=" + p.args.Get(key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(p.tags)) {
		text += " tag:" + key + "=" + cmp.Or(p.tags[key], "*")
	}
	return text
}

func (p *provider) clusters(ctx context.Context, api clients) (clusters []string, err error) {
	if p.args.Has("ecs_cluster") {
		return []string{p.args.Get("ecs_cluster")}, nil
	}
	err = restapi.Pages(func(cursor string) (string, error) {
		page, err := api.ecs.ListClusters(ctx, &ecs.ListClustersInput{NextToken: optional(cursor)})
		if err != nil {
			return "", explain("ecs:ListClusters", err)
		}
		clusters = append(clusters, page.ClusterArns...)
		return sdk.ToString(page.NextToken), nil
	})
	return clusters, err
}

func (p *provider) lookupCluster(ctx context.Context, api clients, cluster string) (retryjoin.Result, error) {
	var result retryjoin.Result
	tasks, err := p.matchingTasks(ctx, api, cluster)
	if errorCode(err) == "ServiceNotFoundException" && !p.args.Has("ecs_cluster") {
		return result, nil // the service is in another cluster
	}
	var onHosts []types.Task
	for _, task := range tasks {
		ip, ownInterface := p.interfaceAddr(task)
		switch {
		case isStopping(task):
			result.Skipped = append(result.Skipped, skipTask(task, "it is stopping"))
		case ip != "":
			result.Addrs = append(result.Addrs, ip)
		case ownInterface || sdk.ToString(task.ContainerInstanceArn) == "":
			result.Skipped = append(result.Skipped, skipTask(task, "it has no address yet"))
		default:
			onHosts = append(onHosts, task)
		}
	}
	return result, errors.Join(err, p.addHostTasks(ctx, api, cluster, onHosts, &result))
}

func (p *provider) matchingTasks(ctx context.Context, api clients, cluster string) (tasks []types.Task, err error) {
	list := &ecs.ListTasksInput{Cluster: &cluster, DesiredStatus: types.DesiredStatusRunning}
	// The API takes only one of the two; selects applies the family again.
	if list.ServiceName = optional(p.args.Get("ecs_service")); list.ServiceName == nil {
		list.Family = optional(p.args.Get("ecs_family"))
	}
	describe := &ecs.DescribeTasksInput{Cluster: &cluster}
	if len(p.tags) > 0 {
		describe.Include = []types.TaskField{types.TaskFieldTags}
	}
	err = restapi.Pages(func(cursor string) (string, error) {
		list.NextToken = optional(cursor)
		page, err := api.ecs.ListTasks(ctx, list)
		if err != nil {
			return "", explain("ecs:ListTasks", err)
		}
		for batch := range slices.Chunk(page.TaskArns, ecsBatch) {
			describe.Tasks = batch
			described, err := api.ecs.DescribeTasks(ctx, describe)
			if err != nil {
				return "", explain("ecs:DescribeTasks", err)
			}
			tasks = append(tasks, slices.DeleteFunc(described.Tasks, func(t types.Task) bool { return !p.selects(t) })...)
		}
		return sdk.ToString(page.NextToken), nil
	})
	return tasks, err
}

func (p *provider) selects(task types.Task) bool {
	if p.args.Has("ecs_service") && p.args.Has("ecs_family") {
		family, _, _ := strings.Cut(path.Base(sdk.ToString(task.TaskDefinitionArn)), ":")
		if family != p.args.Get("ecs_family") {
			return false
		}
	}
	for key, value := range p.tags {
		if !slices.ContainsFunc(task.Tags, func(tag types.Tag) bool {
			return sdk.ToString(tag.Key) == key && (value == "" || sdk.ToString(tag.Value) == value)
		}) {
			return false
		}
	}
	return true
}

func isStopping(task types.Task) bool {
	return sdk.ToString(task.DesiredStatus) == "STOPPED" ||
		slices.Contains([]string{"DEACTIVATING", "STOPPING", "DEPROVISIONING", "STOPPED", "DELETED"}, sdk.ToString(task.LastStatus))
}

// interfaceAddr returns the address of an awsvpc task. ECS does not know public IPv4 addresses.
func (p *provider) interfaceAddr(task types.Task) (ip string, ownInterface bool) {
	var v4, v6 string
	for _, attachment := range task.Attachments {
		ownInterface = ownInterface || sdk.ToString(attachment.Type) == "ElasticNetworkInterface"
		for _, detail := range attachment.Details {
			switch sdk.ToString(detail.Name) {
			case "privateIPv4Address":
				v4 = cmp.Or(v4, sdk.ToString(detail.Value))
			case "ipv6Address":
				v6 = cmp.Or(v6, sdk.ToString(detail.Value))
			}
		}
	}
	for _, container := range task.Containers {
		for _, nic := range container.NetworkInterfaces {
			v4, v6 = cmp.Or(v4, sdk.ToString(nic.PrivateIpv4Address)), cmp.Or(v6, sdk.ToString(nic.Ipv6Address))
		}
	}
	if p.args.Get("addr_type") == "public_v6" {
		return cmp.Or(v6, v4), ownInterface
	}
	return cmp.Or(v4, v6), ownInterface
}

func skipTask(task types.Task, why string) retryjoin.Skip {
	return retryjoin.Skip{Name: "task " + path.Base(sdk.ToString(task.TaskArn)), Why: why}
}
