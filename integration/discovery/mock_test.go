package discovery

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
)

// declare makes three servers and a client, in that order, that join through entry.
func declare(c *harness.Cluster, entry string, env []string, serverHCL ...string) (all, servers []*harness.Node, client *harness.Node) {
	servers, client = c.Servers(3, serverHCL...), c.Node("c1")
	all = append(slices.Clone(servers), client)
	for _, n := range all {
		n.RetryJoin, n.Env = []string{entry}, env
		n.HCL = append(n.HCL, `retry_interval = "1s"`)
	}
	return all, servers, client
}

// formed checks that the nodes are one cluster that stores a key.
func formed(t *testing.T, servers []*harness.Node, client *harness.Node) {
	t.Helper()
	id := servers[0].WaitJoin("state", "joined")["cluster_id"]
	if id == "" {
		t.Fatal("a joined server has no cluster ID")
	}
	for _, n := range append([]*harness.Node{client}, servers...) {
		n.WaitJoin("state", "joined", "cluster_id", id)
	}
	client.WaitVoters(servers...)
	client.Put("greeting", "hello")
	if got := servers[0].Value("greeting"); got != "hello" {
		t.Errorf("read %q", got)
	}
}

func instances(servers []*harness.Node, key, value string) (list []cloudmock.Instance) {
	for _, s := range servers {
		list = append(list, cloudmock.Instance{ID: "i-" + s.Name, PrivateIP: s.IP.String(), Tags: map[string]string{key: value}})
	}
	return list
}

// instanceEnv gives an agent nothing but what an EC2 instance with a role has.
func instanceEnv(t *testing.T, api *cloudmock.EC2) []string {
	return append(api.Env(), cloudmock.NewIMDS(t, cloudmock.Host{Region: "eu-west-1", Role: "agent"}).Env()...)
}

func TestECSCommandArrayWithLiteralQuotes(t *testing.T) {
	t.Parallel()
	api, servers := cloudmock.NewEC2(t), harness.New(t).Servers(3)
	api.Set(instances(servers, "aws:autoscaling:groupName", "ecs_cluster")...)
	var apiAddrs []string
	for _, s := range servers {
		// The three share a host here, so -client=0.0.0.0 needs a port for each.
		port := harness.FreePort(t)
		apiAddrs = append(apiAddrs, fmt.Sprint("127.0.0.1:", port))
		s.HCL = []string{fmt.Sprintf("ports { http = %d, dns = -1 }", port)}
		s.RetryJoin, s.Env = nil, instanceEnv(t, api)
		s.Args = []string{"-server", "-client=0.0.0.0", "-bootstrap-expect=3", "-datacenter=eu-west-1",
			"-retry-join=\"provider=aws tag_key=aws:autoscaling:groupName tag_value=ecs_cluster\"", "-log-level=TRACE"}
		s.Launch()
	}
	for i, s := range servers {
		s.CLI("wait", "-timeout="+harness.Patience.String(), "-http-addr="+apiAddrs[i])
		harness.Contains(t, s.CLI("members", "-http-addr="+apiAddrs[i]), "s1", "s2", "s3", "eu-west-1")
		harness.Contains(t, s.Log(), "literal quotes")
		if log := s.Log(); strings.Contains(log, cloudmock.RoleSecret) || strings.Contains(log, cloudmock.RoleToken) {
			t.Errorf("%s logged its role's credentials", s.Name)
		}
	}
}

func TestEC2TagAfterTheAPIFailedAtBoot(t *testing.T) {
	t.Parallel()
	c, api := harness.New(t), cloudmock.NewEC2(t)
	all, servers, client := declare(c, "provider=aws tag_key=ConsulAutoJoin tag_value=auto-join", instanceEnv(t, api))
	client.HCL = append(client.HCL, fmt.Sprintf("advertise_addr = %q\nui = true", client.IP))

	api.Fail(cloudmock.Fault{Status: http.StatusForbidden})
	info := client.Start().WaitJoin("state", "searching", "reason", "access_denied")
	harness.Contains(t, info["hint"], "ec2:DescribeInstances")
	if seen := fmt.Sprint(info) + client.Log(); strings.Contains(seen, cloudmock.RoleKeyID) {
		t.Errorf("the key that the API repeated shows in %s", seen)
	}
	api.Heal()
	harness.Contains(t, fmt.Sprint(client.WaitJoin("reason", "no_addresses")), "tag:ConsulAutoJoin=auto-join", "eu-west-1")

	api.FailNext(5, cloudmock.Fault{Status: http.StatusServiceUnavailable})
	api.Set(instances(servers, "ConsulAutoJoin", "auto-join")...)
	harness.StartReady(all[:3]...)
	formed(t, servers, client)
}

func TestECSTasksAdvertiseFromMetadata(t *testing.T) {
	t.Parallel()
	c, api := harness.New(t), cloudmock.NewECS(t)
	all, servers, client := declare(c, "provider=aws service=ecs ecs_service=servers", nil, `advertise_from = "ecs"`)
	var tasks []cloudmock.Task
	for _, n := range all {
		metadata := cloudmock.NewTaskMetadata(t, cloudmock.Container{Region: "eu-west-1", NetworkMode: "awsvpc", IP: n.IP.String()})
		n.Env = slices.Concat(api.Env(), metadata.Env(), []string{"AWS_ACCESS_KEY_ID=AKIAMOCK", "AWS_SECRET_ACCESS_KEY=mock-secret"})
		tasks = append(tasks, cloudmock.Task{Service: "servers", IP: n.IP.String()})
	}
	api.Set(tasks[:3]...)
	harness.StartReady(all...)
	formed(t, servers, client)
}

func TestPodsThatAreFoundButUnreachable(t *testing.T) {
	t.Parallel()
	c, api := harness.New(t), cloudmock.NewKubernetes(t)
	_, servers, client := declare(c, "provider=k8s", []string{"KUBECONFIG=" + api.Kubeconfig("")}, "ports { serf_lan = 9301 }")
	client.Start().WaitJoin("reason", "no_addresses")

	pods := []cloudmock.Pod{{Name: "mistaken", IP: c.NextIP().String(), JoinPort: "nonsense"}}
	for _, s := range servers {
		pods = append(pods, cloudmock.Pod{Name: s.Name, IP: s.IP.String(), JoinPort: "9301"})
	}
	api.Set(pods...)
	harness.Contains(t, client.WaitJoin("reason", "refused")["source_1"], "3 found, 0 reached", "mistaken")

	harness.StartReady(servers...) // none of the pods is Ready
	formed(t, servers, client)
}

func TestDiscoverCommand(t *testing.T) {
	t.Parallel()
	tags := map[string]string{"k": "v"}
	api := cloudmock.NewEC2(t, cloudmock.Instance{PrivateIP: "127.0.0.2", Tags: tags},
		cloudmock.Instance{ID: "i-bare", Tags: tags}, cloudmock.Instance{PrivateIP: "127.0.0.1", Tags: tags})
	env := append(api.Env(), cloudmock.StaticAWSEnv()...)
	if r := harness.Run(t, env, "discover", "provider=aws tag_name=k"); r.Code == 0 || !strings.Contains(r.Stderr, `"tag_key"`) || api.Requests() > 0 {
		t.Errorf("a mistaken key gave %+v after %d requests", r, api.Requests())
	}
	if r := harness.Run(t, env, "discover", "provider=aws tag:k=v"); r.Code != 0 || r.Stdout != "127.0.0.1:8301\n127.0.0.2:8301\n" || !strings.Contains(r.Stderr, "i-bare") {
		t.Errorf("got %+v", r)
	}
}

func TestTheAPICannotRedirectTheAgentsCredentials(t *testing.T) {
	t.Parallel()
	own, other := cloudmock.NewEC2(t), cloudmock.NewEC2(t)
	agent := harness.New(t).Node("c1")
	agent.Env = append(own.Env(), cloudmock.StaticAWSEnv()...)
	agent.Start()
	file := harness.WriteFile(t, agent.Dir+"/list", "CANARY")
	for _, entry := range []string{"provider=aws asg=a endpoint=" + other.URL, "provider=http url=" + other.URL, "provider=file path='" + file + "'"} {
		reply := agent.HTTP(http.MethodPut, "/v1/agent/join/"+url.PathEscape(entry), "")
		if reply.Status/100 != 4 || !strings.Contains(reply.Body, "not allowed through the HTTP API") || other.Requests() > 0 {
			t.Errorf("%s: %d %s", entry, reply.Status, reply.Body)
		}
	}
}
