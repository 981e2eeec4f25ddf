//go:build outside

package discovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/agent/retryjoin/provider/aws"
	"example.com/muster/agent/retryjoin/provider/k8s"
	"example.com/muster/integration/tools"
)

func lookup(t *testing.T, entry string) (retryjoin.Found, error) {
	t.Helper()
	source, err := retryjoin.NewRegistry(aws.Spec(), k8s.Spec()).Parse("timeout=2m " + entry)
	if err != nil {
		t.Fatal(err)
	}
	return source.Lookup(t.Context(), 8301)
}

func finds(t *testing.T, entry, want string) retryjoin.Found {
	t.Helper()
	found, err := lookup(t, entry)
	if err != nil || fmt.Sprint(found.Addrs) != "["+want+"]" {
		t.Errorf("%s: got %v, %v; want %s", entry, found, err, want)
	}
	return found
}

func fails(t *testing.T, entry string, want retryjoin.Reason) {
	t.Helper()
	var failure *retryjoin.Error
	if found, err := lookup(t, entry); !errors.As(err, &failure) || failure.Reason != want {
		t.Errorf("%s: got %v, %v; want %s", entry, found, err, want)
	}
}

func TestAWSProviderOnMoto(t *testing.T) {
	cloudmock.Isolate(t)
	moto := tools.StartMoto(t, "127.0.20.1", "127.0.20.2", "127.0.20.3", "127.0.20.4")
	cloudmock.Setenv(t, moto.Env()...)

	moto.RunInstance("127.0.10.11", map[string]string{"ConsulAutoJoin": "auto-join", "env": "prod"})
	moto.RunInstance("127.0.10.12", map[string]string{"ConsulAutoJoin": "auto-join", "aws:autoscaling:groupName": "servers"})
	moto.RunInstance("127.0.10.13", map[string]string{"env": "prod"})
	moto.StopInstance(moto.RunInstance("127.0.10.14", map[string]string{"ConsulAutoJoin": "auto-join"}))
	finds(t, "provider=aws tag_key=ConsulAutoJoin tag_value=auto-join", "127.0.10.11:8301 127.0.10.12:8301")
	finds(t, "provider=aws tag_key=ConsulAutoJoin tag:env=prod", "127.0.10.11:8301")
	finds(t, "provider=aws asg=servers", "127.0.10.12:8301")
	finds(t, "provider=aws filter:private-ip-address=127.0.10.13,127.0.10.14", "127.0.10.13:8301")
	fails(t, "provider=aws asg=servers region=us-east-1", retryjoin.ReasonNoAddresses)

	moto.RunTask("blue", "server")
	moto.RunTask("green", "server")
	moto.RunTask("blue", "web")
	moto.StopTask("blue", moto.RunTask("blue", "server"))
	finds(t, "provider=aws service=ecs ecs_family=server", "127.0.20.1:8301 127.0.20.2:8301")
	finds(t, "provider=aws service=ecs ecs_cluster=blue", "127.0.20.1:8301 127.0.20.3:8301")
	finds(t, "provider=aws service=ecs tag_key=role tag_value=web", "127.0.20.3:8301")
	fails(t, "provider=aws service=ecs ecs_cluster=absent", retryjoin.ReasonSourceFailed)
}

func TestK8sProviderOnAPIServer(t *testing.T) {
	cloudmock.Isolate(t)
	cluster := tools.StartKubernetes(t)
	t.Setenv("KUBECONFIG", cluster.Kubeconfig)
	const servers = `provider=k8s label_selector="app=consul,component=server"`
	fails(t, servers, retryjoin.ReasonAccessDenied)
	cluster.AllowListingPods()
	fails(t, servers, retryjoin.ReasonNoAddresses)

	cluster.AddPod("number", "server", "127.0.30.1", "8301")
	cluster.AddPod("name", "server", "::1", "serflan")
	cluster.AddPod("mistaken", "server", "127.0.30.3", "nonsense")
	cluster.AddPod("going", "server", "127.0.30.4", "")
	cluster.TerminatePod("going")
	const many = 210 // more than a page
	for i := range many {
		cluster.AddPod(fmt.Sprint("client-", i), "client", fmt.Sprint("127.0.31.", i+1), "")
	}
	skipped := fmt.Sprint(finds(t, servers, "127.0.30.1:8301 [::1]:9301").Skipped)
	if !strings.Contains(skipped, "pod going it is terminating") || !strings.Contains(skipped, "pod mistaken") {
		t.Errorf("skipped: %s", skipped)
	}
	finds(t, "provider=k8s field_selector=metadata.name=number", "127.0.30.1:8301")
	if found, err := lookup(t, "provider=k8s label_selector=component=client"); err != nil || len(found.Addrs) != many {
		t.Errorf("found %d clients: %v", len(found.Addrs), err)
	}
}

func TestExampleScript(t *testing.T) {
	hosts := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(hosts, []byte("127.0.0.2 web server-1\n127.0.0.3 web # server-2\n::1 server-3\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	finds(t, "exec=../../examples/sources/from-hosts.sh server- '"+hosts+"'", "127.0.0.2:8301 [::1]:8301")
}
