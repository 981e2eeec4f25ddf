package deploy

import (
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/version"
)

func TestTemplatesNameThisVersion(t *testing.T) {
	for file, parameter := range map[string]string{ecsStack: "ImageTag", ec2Stack: "Version"} {
		if got := parseStack(t, repoFile(t, file)).ref(parameter); got != version.Muster {
			t.Errorf("%s has %s = %s; want %s", file, parameter, got, version.Muster)
		}
	}
	harness.Contains(t, repoFile(t, "deploy/kubernetes/muster.yaml"), "image: muster:"+version.Muster+"\n")
}
