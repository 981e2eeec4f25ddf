package provider

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

func kubernetesWith(t *testing.T, pods ...cloudmock.Pod) *cloudmock.Kubernetes {
	cloudmock.Isolate(t)
	api := cloudmock.NewKubernetes(t, pods...)
	t.Setenv("KUBECONFIG", api.Kubeconfig(""))
	return api
}

func TestKubernetesPodStates(t *testing.T) {
	kubernetesWith(t,
		cloudmock.Pod{Name: "ready", IP: "127.0.0.1", Ready: true},
		cloudmock.Pod{Name: "not-ready", IP: "127.0.0.2"},
		cloudmock.Pod{Name: "done", IP: "127.0.0.3", Phase: "Succeeded"},
		cloudmock.Pod{Name: "going", IP: "127.0.0.4", Terminating: true},
		cloudmock.Pod{Name: "new"},
	)
	finds(t, parse(t, "provider=k8s"), "127.0.0.1:8301 127.0.0.2:8301",
		"pod done its phase is Succeeded", "pod going it is terminating", "pod new it has no address")
}

func TestKubernetesPorts(t *testing.T) {
	ports := []cloudmock.PodPort{{Name: "serflan", ContainerPort: 8301, HostPort: 18301}, {Name: "inner", ContainerPort: 7000}}
	for _, tc := range []struct{ annotation, ip, inside, outside string }{
		{"", "127.0.0.1", "127.0.0.1:8301", "127.0.9.9:18301"},
		{"8301", "127.0.0.1", "127.0.0.1:8301", "127.0.9.9:8301"},
		{"9301", "::1", "[::1]:9301", "127.0.9.9:9301"},
		{"09301", "127.0.0.1", "127.0.0.1:9301", "127.0.9.9:9301"},
		{"serflan", "::1", "[::1]:8301", "127.0.9.9:18301"},
		{"inner", "127.0.0.1", "127.0.0.1:7000", ""},
		{"70000", "127.0.0.1", "", ""},
		{"0", "127.0.0.1", "", ""},
		{"nonsense", "127.0.0.1", "", ""},
	} {
		kubernetesWith(t,
			cloudmock.Pod{Name: "good", IP: "127.0.0.1", HostIP: "127.0.0.1", JoinPort: "1"},
			cloudmock.Pod{Name: "tested", IP: tc.ip, HostIP: "127.0.9.9", JoinPort: tc.annotation, Ports: ports})
		for entry, want := range map[string]string{"provider=k8s": tc.inside, "provider=k8s host_network=true": tc.outside} {
			if want == "" {
				finds(t, parse(t, entry), "127.0.0.1:1", `pod tested its annotation consul.hashicorp.com/auto-join-port="`+tc.annotation)
			} else {
				finds(t, parse(t, entry), "127.0.0.1:1 "+want)
			}
		}
	}
}

func TestKubernetesSelection(t *testing.T) {
	api := kubernetesWith(t,
		cloudmock.Pod{Name: "a", IP: "127.0.0.1"},
		cloudmock.Pod{Name: "b", IP: "127.0.0.2", Namespace: "infra", Labels: tags{"app": "consul", "component": "server"}},
		cloudmock.Pod{Name: "c", IP: "127.0.0.3", Namespace: "infra", Labels: tags{"app": "consul"}},
	)
	finds(t, parse(t, "provider=k8s"), "127.0.0.1:8301")
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent")+string(os.PathListSeparator)+api.Kubeconfig("infra"))
	for keys, want := range map[string]string{
		``:                  "127.0.0.2:8301 127.0.0.3:8301",
		`namespace=default`: "127.0.0.1:8301",
		`namespace=*`:       "127.0.0.1:8301 127.0.0.2:8301 127.0.0.3:8301",
		`label_selector="app=consul,component=server"`: "127.0.0.2:8301",
		`field_selector=metadata.name=c`:               "127.0.0.3:8301",
	} {
		finds(t, parse(t, "provider=k8s "+keys), want)
	}
	fails(t, parse(t, "provider=k8s label_selector=app=x"), retryjoin.ReasonNoAddresses, "namespace infra", "app=x")
}

func TestKubeconfigFiles(t *testing.T) {
	api := kubernetesWith(t, cloudmock.Pod{IP: "127.0.0.1"})
	clean, err := os.ReadFile(api.Kubeconfig(""))
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range savedForms(string(clean)) {
		finds(t, parse(t, "provider=k8s kubeconfig='"+tempFile(t, saved)+"'"), "127.0.0.1:8301")
	}
	fails(t, parse(t, "provider=k8s kubeconfig=absent"), retryjoin.ReasonNoCredentials, "absent does not exist")
	fails(t, parse(t, "provider=k8s context=other"), retryjoin.ReasonNoCredentials, "other")
	fails(t, parse(t, "provider=k8s kubeconfig='"+tempFile(t, "users: *CANARY")+"'"), retryjoin.ReasonNoCredentials, "cannot be parsed")
	fails(t, parse(t, "provider=k8s kubeconfig='"+tempFile(t, strings.Replace(string(clean), "current-context: mock", "", 1))+"'"),
		retryjoin.ReasonNoCredentials, "current-context")

	t.Setenv("KUBECONFIG", "")
	source := parse(t, "provider=k8s")
	fails(t, source, retryjoin.ReasonNoCredentials, "not a Kubernetes pod")
	dir := filepath.Join(os.Getenv("HOME"), ".kube")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "config"), string(clean))
	finds(t, source, "127.0.0.1:8301")
}
