package k8s

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// loadConfig returns the connection's settings and its own namespace. A kubeconfig that is named but
// unusable is an error: falling back to the pod's credentials could find the wrong cluster.
func (p *provider) loadConfig() (*rest.Config, string, error) {
	if path := p.args.Get("kubeconfig"); path != "" {
		return p.fromFiles([]string{path})
	}
	if paths := filepath.SplitList(os.Getenv("KUBECONFIG")); len(paths) > 0 {
		return p.fromFiles(paths)
	}
	if home, err := os.UserHomeDir(); err == nil {
		if path := filepath.Join(home, ".kube", "config"); !missing(path) {
			return p.fromFiles([]string{path})
		}
	}
	return p.inCluster()
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return err != nil
}

func (p *provider) fromFiles(paths []string) (*rest.Config, string, error) {
	name := "kubeconfig " + strings.Join(paths, ", ")
	if paths = slices.DeleteFunc(paths, missing); len(paths) == 0 {
		return nil, "", fmt.Errorf("%s does not exist, or is out of the agent's reach", name)
	}
	files := &clientcmd.ClientConfigLoadingRules{Precedence: paths}
	merged, err := files.Load()
	if errors.Is(err, os.ErrPermission) {
		return nil, "", fmt.Errorf("%s: %w", name, os.ErrPermission)
	} else if err != nil {
		// The parser's own message may quote the file, secrets included.
		return nil, "", fmt.Errorf("%s cannot be parsed; `kubectl config view` shows why", name)
	}
	loader := clientcmd.NewNonInteractiveClientConfig(*merged, p.args.Get("context"), &clientcmd.ConfigOverrides{}, files)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", fmt.Errorf("%s names no cluster; set its current-context, or context=", name)
	} else if err != nil {
		return nil, "", fmt.Errorf("%s: %w", name, err)
	}
	namespace, _, err := loader.Namespace()
	return config, namespace, err
}

func (p *provider) inCluster() (*rest.Config, string, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, "", errors.New("there is no kubeconfig, and this is not a Kubernetes pod")
	}
	token, err := os.ReadFile(filepath.Join(p.serviceAccountDir, "token"))
	if err != nil {
		return nil, "", fmt.Errorf("the pod's service account: %w", err)
	}
	namespace, _ := os.ReadFile(filepath.Join(p.serviceAccountDir, "namespace")) // a projected volume may leave it out
	return &rest.Config{
		Host:            "https://" + net.JoinHostPort(host, port),
		BearerToken:     strings.TrimSpace(string(token)),
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(p.serviceAccountDir, "ca.crt")},
	}, strings.TrimSpace(string(namespace)), nil
}
