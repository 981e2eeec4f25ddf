//go:build outside

package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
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

// namespace has the manifests applied. No controller or kubelet runs, so it does their work.
type namespace struct {
	t          *testing.T
	cluster    *harness.Cluster
	kubernetes *tools.Kubernetes
	// objects are by "KIND/NAME", and stored holds the values of Secrets and ConfigMaps by "NAME/KEY".
	objects map[string]*node
	stored  map[string]string
	servers []*harness.Node
}

func applyManifests(t *testing.T) *namespace {
	ns := &namespace{t: t, cluster: harness.New(t), kubernetes: tools.StartKubernetes(t), objects: map[string]*node{}, stored: map[string]string{}}
	ns.kubernetes.Restrict()
	for _, object := range parseYAML(t, repoFile(t, "deploy/kubernetes/muster.yaml")+"---\n"+repoFile(t, "deploy/kubernetes/client.yaml")) {
		api, kind := "/apis/"+object.at("apiVersion").Value, object.at("kind").Value
		if api == "/apis/v1" {
			api = "/api/v1"
		}
		must(t, ns.kubernetes.Create(api+"/namespaces/default/"+strings.ToLower(kind)+"s", toJSON(t, object)))
		ns.objects[kind+"/"+object.at("metadata/name").Value] = object.at("spec")
	}
	return ns
}

// bindReviewer does what the command at the head of client.yaml does.
func (ns *namespace) bindReviewer() {
	command := regexp.MustCompile(`--clusterrole=(\S+) --serviceaccount=NS:(\S+)`).FindStringSubmatch(repoFile(ns.t, "deploy/kubernetes/client.yaml"))
	must(ns.t, ns.kubernetes.Create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", fmt.Sprintf(`{"metadata":{"name":"muster-default"},
		"roleRef":{"kind":"ClusterRole","name":%q},"subjects":[{"kind":"ServiceAccount","namespace":"default","name":%q}]}`, command[1], command[2])))
}

func (ns *namespace) schedule(name string, template *node) *harness.Node {
	n := ns.cluster.Node(name, `retry_interval = "500ms" autopilot { server_stabilization_time = "1s" }`)
	spec := toJSON(ns.t, template.at("spec"))
	if set := ns.objects[statefulSet]; template == set.at("template") {
		claim := set.at("volumeClaimTemplates").items()[0].at("metadata/name").Value
		spec = strings.Replace(spec, `"volumes":[`, fmt.Sprintf(`"volumes":[{"name":%q,"persistentVolumeClaim":{"claimName":"data"}},`, claim), 1)
	}
	metadata := fmt.Sprintf(`{"name":%q,%s`, name, toJSON(ns.t, template.at("metadata"))[1:])
	must(ns.t, ns.kubernetes.Create("/api/v1/namespaces/default/pods", fmt.Sprintf(`{"metadata":%s,"spec":%s}`, metadata, spec)))
	ns.kubernetes.MovePod(name, n.IP.String())
	return n
}

// mountTokens writes a pod's tokens, and returns pairs of a path in the pod and what stands for it.
func (ns *namespace) mountTokens(n *harness.Node, pod *node) (moves []string) {
	issue := func(path, audiences string) {
		token := ns.kubernetes.IssueToken(pod.at("serviceAccountName").Value, fmt.Sprintf(`{"audiences":%s,"boundObjectRef":{"kind":"Pod","name":%q}}`, audiences, n.Name))
		moves = append(moves, path, harness.WriteFile(ns.t, fmt.Sprint(n.Dir, "/token", len(moves)), token))
	}
	issue("/var/run/secrets/kubernetes.io/serviceaccount/token", "[]")
	for _, mount := range pod.at("containers").items()[0].at("volumeMounts").items() {
		for _, volume := range pod.at("volumes").items() {
			for _, source := range volume.at("projected/sources").items() {
				if token := source.at("serviceAccountToken"); volume.at("name").Value == mount.at("name").Value {
					issue(mount.at("mountPath").Value+"/"+token.at("path").Value, harness.List(token.at("audience").Value))
				}
			}
		}
	}
	return moves
}

// define gives a node its container's variables and arguments. Like a kubelet, it fails if a reference is not met.
func (ns *namespace) define(n *harness.Node, template *node) error {
	agent := template.at("spec/containers").items()[0]
	host, ca := ns.kubernetes.Address()
	moves := append(ns.mountTokens(n, template.at("spec")), "https://kubernetes.default.svc", host, "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt", ca)
	fields := map[string]string{"metadata.name": n.Name, "metadata.namespace": "default", "status.podIP": n.IP.String()}
	n.Env, n.Args = []string{"KUBECONFIG=" + ns.kubernetes.KubeconfigOf(template.at("spec/serviceAccountName").Value)}, nil
	for _, v := range agent.at("env").items() {
		for kind, from := range v.at("valueFrom").fields() {
			value, ok := ns.stored[from.at("name").Value+"/"+from.at("key").Value]
			if kind == "fieldRef" {
				value, ok = fields[from.at("fieldPath").Value]
			}
			if name := v.at("name").Value; ok {
				n.Env, moves = append(n.Env, name+"="+value), append(moves, "$("+name+")", value)
			} else if from.at("optional").Value != "true" {
				return fmt.Errorf("%s has no value", name)
			}
		}
	}
	for _, arg := range agent.at("args").texts()[1:] {
		if service := ns.objects["Service/"+strings.TrimPrefix(arg, "-retry-join=")]; service != nil && service.at("clusterIP").Value == "None" {
			n.RetryJoin = harness.Addrs(ns.servers...)
			continue
		}
		n.Args = append(n.Args, strings.NewReplacer(moves...).Replace(arg))
	}
	n.Args = append(n.Args, "-data-dir="+n.DataDir, "-client="+n.IP.String())
	return nil
}

const statefulSet = "StatefulSet/muster-server"

func (ns *namespace) scheduleServers() (template *node) {
	set := ns.objects[statefulSet]
	for i := 0; fmt.Sprint(i) != set.at("replicas").Value; i++ {
		ns.servers = append(ns.servers, ns.schedule(fmt.Sprint("muster-server-", i), set.at("template")))
	}
	return set.at("template")
}

func (ns *namespace) client(name string, template *node) *harness.Node {
	n := ns.schedule(name, template)
	must(ns.t, ns.define(n, template))
	return n
}

func TestManifestsAreAcceptedAndFormAClosedCluster(t *testing.T) {
	t.Parallel()
	ns, secret := applyManifests(t), newSecret(t)
	if ns.objects[statefulSet].at("podManagementPolicy").Value != "Parallel" {
		t.Error("the second pod would wait for the first to be ready, which needs the second")
	}
	template := ns.scheduleServers()
	first := ns.servers[0]
	if ns.define(first, template) == nil {
		t.Error("a server would start with no cluster secret")
	}
	ns.stored["muster-cluster/secret"], ns.stored["muster-pin/pin"] = secret.text, secret.pin
	for _, n := range ns.servers {
		must(t, ns.define(n, template))
	}
	probe := template.at("spec/containers").items()[0].at("readinessProbe/httpGet/path").Value
	if status := first.Start().HTTP(http.MethodGet, probe, "").Status; status != http.StatusServiceUnavailable {
		t.Errorf("alone, a server's probe gives %d", status)
	}
	harness.StartReady(ns.servers[1:]...)
	first.WaitReady()
	if status := first.HTTP(http.MethodGet, probe, "").Status; status != http.StatusOK {
		t.Errorf("in a cluster, a server's probe gives %d", status)
	}
	if got := strings.TrimSpace(first.CLI("secret", "token")); got != secret.token {
		t.Error("a server's pod does not print the management token")
	}

	daemon := ns.objects["DaemonSet/muster-client"].at("template")
	client := ns.client("muster-client-a", daemon).Start()
	wantWhy(client, "create tokenreviews")
	ns.bindReviewer()
	secret.closed(t, ns.servers, client)

	must(t, ns.kubernetes.Create("/api/v1/namespaces/default/serviceaccounts", `{"metadata":{"name":"other"}}`))
	for i, c := range []struct{ right, wrong, why string }{
		{`"serviceAccountName":"muster-client"`, `"serviceAccountName":"other"`, "selector"},
		{`"audience":"muster"`, `"audience":"vault"`, "audience"},
		{"-node=$(POD_NAME)", "-node=db-1", "db-1"},
	} {
		stranger := ns.client(fmt.Sprint("stranger-", i), parseYAML(t, strings.Replace(toJSON(t, daemon), c.right, c.wrong, 1))[0]).Start()
		wantWhy(stranger, "attest_refused")
		wantWhy(stranger, c.why)
		stranger.Kill()
	}
}

func TestAnOpenStatefulSetClosesAsTheManualSays(t *testing.T) {
	t.Parallel()
	ns, secret := applyManifests(t), newSecret(t)
	template := ns.scheduleServers()
	ns.stored["muster-gossip/key"], ns.stored["muster-cluster/secret"] = strings.Repeat("key0", 8), secret.text
	for _, n := range ns.servers {
		must(t, ns.define(n, template))
		// As the manifest of release 0.1.0 ran them.
		n.Args = slices.DeleteFunc(n.Args, func(arg string) bool { return strings.HasPrefix(arg, "-hcl=") })
		n.Env = slices.DeleteFunc(n.Env, func(v string) bool { return strings.HasPrefix(v, "MUSTER_CLUSTER_SECRET=") })
	}
	formed(t, ns.servers)
	ns.servers[0].Put("kept", "yes")
	stages := regexp.MustCompile(`(?m)^stage '(.*)'`).FindAllStringSubmatch(repoFile(t, "docs/deploy.md"), -1)
	if len(stages) != 3 {
		t.Fatalf("the manual has the stages %q", stages)
	}
	for _, stage := range stages {
		ns.stored["muster-closing/config"] = stage[1]
		roll(ns.servers, func(n *harness.Node) { must(t, ns.define(n, template)) })
	}
	delete(ns.stored, "muster-gossip/key")
	roll(ns.servers, func(n *harness.Node) { must(t, ns.define(n, template)) })
	secret.closed(t, ns.servers)
	if got := ns.servers[0].Value("kept"); got != "yes" {
		t.Errorf("the closed cluster reads %q", got)
	}
}
