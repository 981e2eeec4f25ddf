package cloudmock

import (
	"cmp"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// Pod is a Kubernetes pod. Namespace defaults to "default", and Phase to Running.
type Pod struct {
	Name, Namespace, Phase string
	IP, HostIP             string
	Labels                 map[string]string
	// JoinPort is the annotation consul.hashicorp.com/auto-join-port.
	JoinPort           string
	Ports              []PodPort
	Ready, Terminating bool
}

// PodPort is a container's port.
type PodPort struct {
	Name          string `json:"name,omitempty"`
	ContainerPort int    `json:"containerPort"`
	HostPort      int    `json:"hostPort,omitempty"`
}

// Kubernetes lists pods, over TLS, to the holder of its token.
type Kubernetes struct {
	*Server
	pods  []Pod
	token string
}

// NewKubernetes starts the mock.
func NewKubernetes(t testing.TB, pods ...Pod) *Kubernetes {
	m := &Kubernetes{Server: newServer(t), pods: pods, token: "mock-kubernetes-token"}
	m.start(m.listPods, (*httptest.Server).StartTLS)
	return m
}

// Set replaces the pods.
func (m *Kubernetes) Set(pods ...Pod) { m.locked(func() { m.pods = slices.Clone(pods) }) }

// SetToken replaces the one token that is accepted.
func (m *Kubernetes) SetToken(token string) { m.locked(func() { m.token = token }) }

// CA returns the certificate to trust, as PEM.
func (m *Kubernetes) CA() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: m.http.Certificate().Raw})
}

// Kubeconfig writes a kubeconfig with the present token, and returns its path. namespace may be empty.
func (m *Kubernetes) Kubeconfig(namespace string) string {
	var text string
	m.locked(func() {
		text = fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: mock
clusters: [{name: mock, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: mock, user: {token: %q}}]
contexts: [{name: mock, context: {cluster: mock, user: mock, namespace: %q}}]
`, m.URL, base64.StdEncoding.EncodeToString(m.CA()), m.token, namespace)
	})
	path := filepath.Join(m.t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		m.t.Fatal(err)
	}
	return path
}

func (m *Kubernetes) listPods(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	if r.Header.Get("Authorization") != "Bearer "+m.token {
		m.refuse(w, http.StatusUnauthorized, "Unauthorized")
		return
	}
	if labelErr != nil || fieldErr != nil || !strings.HasSuffix(r.URL.Path, "/pods") {
		m.refuse(w, http.StatusBadRequest, "not a valid request for pods")
		return
	}
	items := []object{}
	for _, pod := range m.pods {
		inScope := r.URL.Path == "/api/v1/pods" || r.URL.Path == "/api/v1/namespaces/"+cmp.Or(pod.Namespace, "default")+"/pods"
		if inScope && byLabel.Matches(labels.Set(pod.Labels)) && byField.Matches(fields.Set{"metadata.name": pod.Name}) {
			items = append(items, pod.describe())
		}
	}
	limit, _ := strconv.Atoi(query.Get("limit"))
	items, next := page(m.Server, items, query.Get("continue"), limit)
	writeJSON(w, object{"kind": "PodList", "apiVersion": "v1", "metadata": object{"continue": next}, "items": items})
}

func (p Pod) describe() object {
	metadata := object{"name": p.Name, "labels": p.Labels}
	if p.JoinPort != "" {
		metadata["annotations"] = object{"consul.hashicorp.com/auto-join-port": p.JoinPort}
	}
	if p.Terminating {
		metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z"
	}
	ready := "False"
	if p.Ready {
		ready = "True"
	}
	return object{
		"metadata": metadata,
		"spec":     object{"containers": []object{{"ports": p.Ports}}},
		"status": object{"phase": cmp.Or(p.Phase, "Running"), "podIP": p.IP, "hostIP": p.HostIP,
			"conditions": []object{{"type": "Ready", "status": ready}}},
	}
}
