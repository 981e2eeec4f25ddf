package k8s

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

func TestInClusterFollowsARotatingToken(t *testing.T) {
	cloudmock.Isolate(t)
	api := cloudmock.NewKubernetes(t, cloudmock.Pod{IP: "127.0.0.1"}, cloudmock.Pod{IP: "127.0.0.2", Namespace: "own"})
	host, port, _ := net.SplitHostPort(strings.TrimPrefix(api.URL, "https://"))
	cloudmock.Setenv(t, "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port)
	dir := t.TempDir()
	source, err := retryjoin.NewRegistry(spec(dir)).Parse("provider=k8s")
	if err != nil {
		t.Fatal(err)
	}
	for _, token := range []string{"first-token", "second-token"} {
		api.SetToken(token)
		for name, text := range map[string]string{"token": token, "namespace": "own", "ca.crt": string(api.CA())} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if found, err := source.Lookup(t.Context(), 8301); err != nil || fmt.Sprint(found.Addrs) != "[127.0.0.2:8301]" {
			t.Fatalf("with %s: %v, %v", token, found, err)
		}
	}
}
