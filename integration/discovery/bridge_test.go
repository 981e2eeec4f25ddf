package discovery

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/cloudmock"
)

// forward passes TCP connections on, as a host's port mapping does.
func forward(t *testing.T, from netip.AddrPort, to string) {
	t.Helper()
	listener, err := net.Listen("tcp", from.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, src)
		_ = dst.Close()
	}
	go func() {
		for {
			outer, err := listener.Accept()
			if err != nil {
				return
			}
			inner, err := net.Dial("tcp", to)
			if err != nil {
				_ = outer.Close()
				continue
			}
			go pipe(inner, outer)
			go pipe(outer, inner)
		}
	}()
}

func TestBridgeModeTaskIsFoundAndReachedThroughItsHost(t *testing.T) {
	t.Parallel()
	c, ports := harness.New(t), map[int]int{8300: 18300, 8301: 18301}
	task, host := c.Server("task", 1, `advertise_from = "ecs"`), c.NextIP()
	task.Env = append(cloudmock.NewIMDS(t, cloudmock.Host{PrivateIP: host.String()}).Env(),
		cloudmock.NewTaskMetadata(t, cloudmock.Container{NetworkMode: "bridge", IP: task.IP.String(), Ports: ports}).Env()...)
	for inside, outside := range ports {
		forward(t, netip.AddrPortFrom(host, uint16(outside)), task.Addr(uint16(inside)))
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
