//go:build outside

package deploy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
	"example.com/muster/internal/awsproof/stsmock"
	"example.com/muster/internal/model"
)

func TestStacksPassCfnLint(t *testing.T) {
	t.Parallel()
	run(t, harness.Root(t), nil, "cfn-lint", "--include-checks=I", "--", ecsStack, ec2Stack)
}

// deployment is a stack in an account of mocks.
type deployment struct {
	stack
	secret
	t       *testing.T
	cluster *harness.Cluster
	moto    *tools.Moto
	sts     *stsmock.Server
}

func deploy(t *testing.T, file string, parameters ...string) *deployment {
	d := &deployment{secret: newSecret(t), t: t, cluster: harness.New(t), moto: tools.StartMoto(t), sts: stsmock.New(t)}
	// The one change to the template: the servers must ask the mock, and never AWS.
	const bound = "BoundIAMPrincipalARNs"
	text := repoFile(t, file)
	if strings.Count(text, bound) != strings.Count(text, `"aws-iam"`) {
		t.Fatal("an auth method would ask the real STS")
	}
	text = strings.ReplaceAll(text, bound, fmt.Sprintf("STSEndpoint = %q, %s", d.sts.URL, bound))
	// The pin comes second, as a new one does in a rotation.
	d.stack = parseStack(t, text).with("ClusterSecretArn", secretARN, "ClusterPin", "sha256:"+strings.Repeat("0", 64)+","+d.pin).with(parameters...)
	d.moto.MakeBucket(d.ref("Backups"))
	return d
}

// generated is a value that Secrets Manager could generate.
func (d *deployment) generated(name string) string {
	rules := d.properties(name).at("GenerateSecretString")
	length, err := strconv.Atoi(rules.at("PasswordLength").Value)
	must(d.t, err)
	alphabet := "aZ9"
	if rules.at("ExcludePunctuation").Value != "true" {
		alphabet += "%"
	}
	return strings.Repeat(alphabet, length)[:length]
}

// readable returns the secrets that a role may read, by ARN.
func (d *deployment) readable(role string) map[string]string {
	stored, found := map[string]string{secretARN: d.text, d.ref("GossipKey"): d.generated("GossipKey")}, map[string]string{}
	for _, arn := range d.granted(role, "secretsmanager:GetSecretValue") {
		found[arn] = stored[arn]
	}
	return found
}

// assume gives a node moto, a role, and a metadata service that knows its address.
func (d *deployment) assume(n *harness.Node, role, session string) {
	n.Env = slices.Concat(n.Env, d.moto.Env(), d.sts.Add(stsmock.Principal{Account: account, Role: d.ref(role), Session: session}).Env(),
		cloudmock.NewIMDS(d.t, cloudmock.Host{Region: "eu-west-1", PrivateIP: n.IP.String()}).Env())
}

// backedUp waits until the stack's bucket holds the key that formed wrote.
func (d *deployment) backedUp(via *harness.Node) {
	d.t.Helper()
	entries, err := harness.Get[[]struct{ ModifyIndex uint64 }](via, "/v1/kv/greeting")
	must(d.t, err)
	harness.Eventually(d.t, "a backup", func() error {
		status, err := harness.Get[model.BackupStatus](via, "/v1/operator/backup")
		return harness.Expect(err == nil && status.Target == d.eval(d.at("Outputs/BackupTarget/Value")) && status.RestoreWhenEmpty &&
			status.State == model.BackupOK && status.Last.Index >= entries[0].ModifyIndex, "%+v, %v", status, err)
	})
}

// brisk is config that only shortens waits.
func brisk(group string) string {
	hcl := `retry_interval = "500ms" gossip_lan { probe_interval = "500ms", suspicion_mult = 3 }`
	if group == "Servers" {
		hcl += ` backup { interval = "1s", claim_timeout = "5s" } autopilot { server_stabilization_time = "1s" }`
	}
	return hcl
}
