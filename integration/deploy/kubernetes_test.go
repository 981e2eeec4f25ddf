//go:build outside

package deploy

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
)

func toJSON(t *testing.T, n *node) string {
	var value any
	must(t, (*yaml.Node)(n).Decode(&value))
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func TestStatefulSetIsAcceptedAndFormsACluster(t *testing.T) {
	t.Parallel()
	c, kubernetes := harness.New(t), tools.StartKubernetes(t)
	kubernetes.Restrict()
	var set *node
	for _, object := range parseYAML(t, repoFile(t, "deploy/kubernetes/muster.yaml")) {
		api, kind := "/apis/"+object.at("apiVersion").Value, object.at("kind").Value
		if api == "/apis/v1" {
			api = "/api/v1"
		}
		must(t, kubernetes.Create(api+"/namespaces/default/"+strings.ToLower(kind)+"s", toJSON(t, object)))
		if kind == "StatefulSet" {
			set = object.at("spec")
		}
	}
	if set.at("podManagementPolicy").Value != "Parallel" {
		t.Error("the second pod would wait for the first to be ready, which needs the second")
	}

	// No controller or kubelet runs, so the test does their work.
	pod := set.at("template/spec")
	agent, kubeconfig := pod.at("containers").items()[0], kubernetes.KubeconfigOf(pod.at("serviceAccountName").Value)
	claim := set.at("volumeClaimTemplates").items()[0].at("metadata/name").Value
	spec := strings.Replace(toJSON(t, pod), `"volumes":[`, fmt.Sprintf(`"volumes":[{"name":%q,"persistentVolumeClaim":{"claimName":"data"}},`, claim), 1)
	var servers []*harness.Node
	for i := 0; fmt.Sprint(i) != set.at("replicas").Value; i++ {
		n := c.Node(fmt.Sprint("muster-server-", i))
		metadata := fmt.Sprintf(`{"name":%q,%s`, n.Name, toJSON(t, set.at("template/metadata"))[1:])
		must(t, kubernetes.Create("/api/v1/namespaces/default/pods", fmt.Sprintf(`{"metadata":%s,"spec":%s}`, metadata, spec)))
		kubernetes.MovePod(n.Name, n.IP.String())

		values := map[string]string{
			"metadata.name": n.Name, "metadata.namespace": "default", "status.podIP": n.IP.String(), "muster-gossip": strings.Repeat("key0", 8),
		}
		var expansions []string
		for _, v := range agent.at("env").items() {
			name, value := v.at("name").Value, values[v.at("valueFrom/fieldRef/fieldPath").Value+v.at("valueFrom/secretKeyRef/name").Value]
			n.Env, expansions = append(n.Env, name+"="+value), append(expansions, "$("+name+")", value)
		}
		for _, arg := range agent.at("args").texts()[1:] {
			n.Args = append(n.Args, strings.NewReplacer(expansions...).Replace(arg))
		}
		n.Env, n.Args = append(n.Env, "KUBECONFIG="+kubeconfig), append(n.Args, "-data-dir="+n.DataDir, "-client="+n.IP.String())
		servers = append(servers, n)
	}

	probe := agent.at("readinessProbe/httpGet/path").Value
	if status := servers[0].Start().HTTP("GET", probe, "").Status; status != 503 {
		t.Errorf("alone, a server's probe gives %d", status)
	}
	servers[0].Stop()
	formed(t, servers)
	if status := servers[0].HTTP("GET", probe, "").Status; status != 200 {
		t.Errorf("in a cluster, a server's probe gives %d", status)
	}
}
