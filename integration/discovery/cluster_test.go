//go:build outside

package discovery

import (
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
)

func TestClusterFormsOnMotoEC2(t *testing.T) {
	moto := tools.StartMoto(t)
	all, servers, client := declare(harness.New(t), "provider=aws tag_key=ConsulAutoJoin tag_value=auto-join", moto.Env())
	for _, s := range servers {
		moto.RunInstance(s.IP.String(), map[string]string{"ConsulAutoJoin": "auto-join"})
	}
	harness.StartReady(all...)
	formed(t, servers, client)
}

func TestClusterFormsOnMotoECS(t *testing.T) {
	all, servers, client := declare(harness.New(t), "provider=aws service=ecs ecs_family=server", nil)
	moto := tools.StartMoto(t, harness.Addrs(servers...)...)
	for range servers {
		moto.RunTask("blue", "server")
	}
	for _, n := range all {
		n.Env = moto.Env()
	}
	harness.StartReady(all...)
	formed(t, servers, client)
}

// The servers gossip on 9301, and the client outside on 8301.
func TestClusterFormsOnKubernetesAndFollowsItsPods(t *testing.T) {
	c, kubernetes := harness.New(t), tools.StartKubernetes(t)
	kubernetes.AllowListingPods()
	all, servers, client := declare(c, `provider=k8s label_selector="app=consul,component=server"`,
		[]string{"KUBECONFIG=" + kubernetes.Kubeconfig}, "ports { serf_lan = 9301 }")
	for i, joinPort := range []string{"9301", "serflan", "9301"} {
		kubernetes.AddPod(servers[i].Name, "server", servers[i].IP.String(), joinPort)
	}
	harness.StartReady(all...)
	formed(t, servers, client)
	harness.Contains(t, client.CLI("members"), client.Addr(8301), servers[1].Addr(9301))

	for _, s := range servers {
		s.Kill()
	}
	for _, s := range servers {
		s.IP = c.NextIP()
		kubernetes.MovePod(s.Name, s.IP.String())
	}
	harness.StartReady(servers...)
	if got := client.Value("greeting"); got != "hello" {
		t.Errorf("after the pods moved, the client read %q", got)
	}
	formed(t, servers, client)
}
