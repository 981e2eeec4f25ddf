//go:build outside

package tools

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

const podsPath = "/api/v1/namespaces/default/pods"

// Kubernetes is kube-apiserver on etcd. With no kubelet, a pod is whatever its status is set to.
type Kubernetes struct {
	// Kubeconfig is the path of a kubeconfig whose user has no rights until AllowListingPods.
	Kubeconfig string

	t     testing.TB
	admin *rest.Config
}

// StartKubernetes starts both programs.
func StartKubernetes(t testing.TB) *Kubernetes {
	t.Helper()
	etcd, apiserver := find(t, "etcd", "etcd"), find(t, "kube-apiserver", "kubernetes-server")
	dir, addrs := t.TempDir(), freeAddrs(t, 3)
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		check(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	store, server, ca := "http://"+addrs[0], "https://"+addrs[2], filepath.Join(dir, "apiserver.crt")
	start(t, []string{etcd, "--data-dir", filepath.Join(dir, "etcd"), "--listen-client-urls", store,
		"--advertise-client-urls", store, "--listen-peer-urls", "http://" + addrs[1]}, listening(addrs[0]))

	k := &Kubernetes{t: t, admin: &rest.Config{Host: server, BearerToken: "admin-token", Timeout: time.Minute,
		TLSClientConfig: rest.TLSClientConfig{CAFile: ca}}}
	k.Kubeconfig = write("kubeconfig", fmt.Sprintf(`{"apiVersion":"v1","kind":"Config","current-context":"test",
		"clusters":[{"name":"test","cluster":{"server":%q,"certificate-authority":%q}}],
		"users":[{"name":"test","user":{"token":"agent-token"}}],
		"contexts":[{"name":"test","context":{"cluster":"test","user":"test"}}]}`, server, ca))
	key := write("signing.key", signingKey(t))
	_, port, _ := net.SplitHostPort(addrs[2])
	start(t, []string{apiserver, "--etcd-servers=" + store, "--cert-dir=" + dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file=" + write("tokens.csv", "admin-token,admin,1,system:masters\nagent-token,agent,2\n"),
		"--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
		"--service-account-key-file=" + key, "--service-account-signing-key-file=" + key, "--service-account-issuer=" + server,
	}, func() error {
		// The certificate is complete once the port is open.
		if err := listening(addrs[2])(); err != nil {
			return err
		}
		if _, err := k.call(http.MethodGet, "/readyz", ""); err != nil {
			return err
		}
		_, err := k.call(http.MethodGet, "/api/v1/namespaces/default", "")
		return err
	})
	return k
}

func signingKey(t testing.TB) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

func (k *Kubernetes) call(method, path, body string) (string, error) {
	client, err := rest.HTTPClientFor(k.admin)
	if err != nil {
		return "", err
	}
	req, err := http.NewRequestWithContext(k.t.Context(), method, k.admin.Host+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return string(reply), err
}

func (k *Kubernetes) must(method, path, body string) string {
	k.t.Helper()
	reply, err := k.call(method, path, body)
	check(k.t, err)
	return reply
}

// AllowListingPods gives Kubeconfig's user the least that discovery needs, and waits until it holds.
func (k *Kubernetes) AllowListingPods() {
	k.t.Helper()
	const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/"
	k.must(http.MethodPost, rbac+"roles", `{"metadata":{"name":"join"},"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["list"]}]}`)
	k.must(http.MethodPost, rbac+"rolebindings", `{"metadata":{"name":"join"},
		"roleRef":{"kind":"Role","name":"join"},"subjects":[{"kind":"User","name":"agent"}]}`)
	deadline := time.After(startTimeout)
	for !strings.Contains(k.must(http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews",
		`{"spec":{"user":"agent","resourceAttributes":{"namespace":"default","verb":"list","resource":"pods"}}}`), `"allowed":true`) {
		select {
		case <-deadline:
			k.t.Fatal("the role never took effect")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// AddPod makes a Running pod that is not Ready, with the labels app=consul and component. joinPort
// is its port annotation; it also has a port named serflan, 9301.
func (k *Kubernetes) AddPod(name, component, ip, joinPort string) {
	k.t.Helper()
	k.must(http.MethodPost, podsPath, fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"app":"consul","component":%q},
		"annotations":{"consul.hashicorp.com/auto-join-port":%q}},
		"spec":{"nodeName":"node","containers":[{"name":"agent","image":"muster","ports":[{"name":"serflan","containerPort":9301}]}]}}`,
		name, component, joinPort))
	k.MovePod(name, ip)
}

// MovePod gives a pod a new address, as a restart does.
func (k *Kubernetes) MovePod(name, ip string) {
	k.t.Helper()
	k.must(http.MethodPatch, podsPath+"/"+name+"/status", fmt.Sprintf(`{"status":{"phase":"Running",
		"podIP":%[1]q,"podIPs":[{"ip":%[1]q}],"conditions":[{"type":"Ready","status":"False"}]}}`, ip))
}

// TerminatePod asks for a pod's deletion. It stays listed, since no kubelet confirms it.
func (k *Kubernetes) TerminatePod(name string) {
	k.t.Helper()
	k.must(http.MethodDelete, podsPath+"/"+name, "")
}
