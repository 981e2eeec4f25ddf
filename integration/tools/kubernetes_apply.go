//go:build outside

package tools

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// Create posts an object to a collection's path. Unknown and repeated fields are errors.
func (k *Kubernetes) Create(path, object string) error {
	_, err := k.call(http.MethodPost, path+"?fieldValidation=Strict", object)
	return err
}

// Restrict makes the default namespace admit only pods that meet the restricted Pod Security Standard.
func (k *Kubernetes) Restrict() {
	k.t.Helper()
	k.must(http.MethodPatch, "/api/v1/namespaces/default", `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`)
}

// KubeconfigOf returns the path of a kubeconfig with a token of a service account in the default namespace.
func (k *Kubernetes) KubeconfigOf(account string) string {
	k.t.Helper()
	var reply struct{ Status struct{ Token string } }
	check(k.t, json.Unmarshal([]byte(k.must(http.MethodPost, fmt.Sprintf("/api/v1/namespaces/default/serviceaccounts/%s/token", account), `{"spec":{}}`)), &reply))
	text, err := os.ReadFile(k.Kubeconfig)
	check(k.t, err)
	path := filepath.Join(k.t.TempDir(), "kubeconfig")
	check(k.t, os.WriteFile(path, []byte(strings.Replace(string(text), "agent-token", reply.Status.Token, 1)), 0o600))
	return path
}
