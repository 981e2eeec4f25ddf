package discovery

import (
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
)

func TestBridgeModeTaskIsFoundAndReachedThroughItsHost(t *testing.T) {
	t.Parallel()
	c, ports := harness.New(t), map[int]int{8300: 18300, 8301: 18301}
	task, host := c.Server("task", 1, `advertise_from = "ecs"`), c.NextIP()
	task.Env = append(cloudmock.NewIMDS(t, cloudmock.Host{PrivateIP: host.String()}).Env(),
		cloudmock.NewTaskMetadata(t, cloudmock.Container{NetworkMode: "bridge", IP: task.IP.String(), Ports: ports}).Env()...)
	for inside, outside := range ports {
		harness.ForwardTCP(t, netip.AddrPortFrom(host, uint16(outside)).String(), task.Addr(uint16(inside)))
	}

	client := c.Node("c1", `retry_interval = "1s"`)
	client.RetryJoin = []string{"provider=aws service=ecs ecs_service=servers"}
	client.Env = slices.Concat(cloudmock.StaticAWSEnv(),
		cloudmock.NewECS(t, cloudmock.Task{Service: "servers", InstanceID: "i-host", Ports: ports}).Env(),
		cloudmock.NewEC2(t, cloudmock.Instance{ID: "i-host", PrivateIP: host.String()}).Env())

	harness.StartReady(task, client)
	client.Put("greeting", "hello")
	harness.Contains(t, task.Value("greeting"), "hello")
	harness.Contains(t, client.CLI("members"), host.String()+":18301")
	harness.Contains(t, client.HTTP(http.MethodGet, "/v1/status/leader", "").Body, host.String()+":18300")
}
