//go:build outside

package tools

import (
	"encoding/json"
	"net/http"
)

// Address returns the API server's URL, and the path of its CA's certificate.
func (k *Kubernetes) Address() (url, caFile string) { return k.admin.Host, k.admin.CAFile }

// IssueToken returns a token of a service account in the default namespace. spec is a TokenRequest's, in JSON.
func (k *Kubernetes) IssueToken(account, spec string) string {
	k.t.Helper()
	var reply struct{ Status struct{ Token string } }
	check(k.t, json.Unmarshal([]byte(k.must(http.MethodPost, "/api/v1/namespaces/default/serviceaccounts/"+account+"/token", `{"spec":`+spec+`}`)), &reply))
	return reply.Status.Token
}

// Remove deletes the object at a path.
func (k *Kubernetes) Remove(path string) {
	k.t.Helper()
	k.must(http.MethodDelete, path, "")
}
