//go:build outside

package deploy

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// launch makes an instance of a group, and begins its user data.
func (d *deployment) launch(group, name string) *guest {
	g, tags, template := newGuest(d.t, d.cluster.Node(name, brisk(group))), map[string]string{}, d.launchTemplate(group)
	for _, tag := range d.properties(group).at("Tags").items() {
		if tag.at("PropagateAtLaunch").Value == "true" {
			tags[tag.at("Key").Value] = d.eval(tag.at("Value"))
		}
	}
	id, role := d.moto.RunInstance(g.IP.String(), tags), d.instanceRole(template)
	d.assume(g.Node, role, id)
	for arn, value := range d.readable(role) {
		harness.WriteFile(d.t, g.root+"/secrets/"+arn, value)
	}
	if !slices.Contains(d.granted(role, "cloudformation:SignalResource"), d.ref("AWS::StackId")) {
		d.t.Errorf("%s may not signal the stack", role)
	}
	g.env = append(g.env, "INSTANCE="+id)
	g.begin(d.userData(template))
	return g
}

func wantSignal(t *testing.T, g *guest, group, status string) {
	t.Helper()
	signals := regexp.MustCompile(`(?m)(?:signal-resource|ResourceSignal) .* (\w+) \S+ i-\w+ \S+ (\w+)$`).FindAllStringSubmatch(g.read("calls"), -1)
	if len(signals) != 1 || signals[0][1] != group || signals[0][2] != status {
		t.Errorf("%s must signal %s for %s, once:\n%s%s", g.Name, status, group, g.read("calls"), g.read("output"))
	}
}

// launchAll returns once every instance has told the stack of its success, though rpm was locked at first.
func (d *deployment) launchAll() (servers, clients []*harness.Node) {
	groups := []string{"Servers", "Servers", "Servers", "LinuxClients", "WindowsClients"}
	var guests []*guest
	for i, name := range []string{"s1", "s2", "s3", "linux", "windows"} {
		guests = append(guests, d.launch(groups[i], name))
	}
	nodes := provision(d.t, guests...)
	for i, g := range guests {
		wantSignal(d.t, g, groups[i], "SUCCESS")
		if strings.Contains(g.read("calls")+g.read("output"), strings.TrimSpace(d.text)) {
			d.t.Errorf("the user data of %s shows the secret", g.Name)
		}
	}
	return nodes[:3], nodes[3:]
}

func TestEC2InstancesFormAClosedCluster(t *testing.T) {
	t.Parallel()
	d := deploy(t, ec2Stack)
	servers, clients := d.launchAll()
	d.closed(t, servers, clients...)
	d.backedUp(clients[0])
}

func TestEC2InstancesOfAnOpenStackStayOpen(t *testing.T) {
	t.Parallel()
	servers, clients := deploy(t, ec2Stack, "Security", "open", "ClusterSecretArn", "", "ClusterPin", "").launchAll()
	formed(t, servers, clients...)
}

func TestAnInstanceWithNoWorkingAgentFailsTheStack(t *testing.T) {
	t.Parallel()
	s, c := parseStack(t, repoFile(t, ec2Stack)).with("ClusterSecretArn", secretARN), harness.New(t)
	for _, tc := range []struct{ group, fault, lastStep string }{
		{"Servers", "RPM_LOCKED=1000", "rpm --install"},
		{"Servers", "RPM_LOCKED=0", "aws secretsmanager"},
		{"LinuxClients", "PATIENCE=1ms", "agent wait"},
		{"WindowsClients", "PATIENCE=1ms", "agent.exe wait"},
	} {
		g := newGuest(t, c.Node("instance"))
		g.env = append(g.env, "INSTANCE=i-1", tc.fault)
		g.begin(s.userData(s.launchTemplate(tc.group)))
		if g.end() == nil {
			t.Errorf("the user data of %s succeeds with %s", tc.group, tc.fault)
		}
		wantSignal(t, g, tc.group, "FAILURE")
		calls := strings.Split(strings.TrimSpace(g.read("calls")), "\n")
		harness.Contains(t, calls[max(0, len(calls)-2)], tc.lastStep)
	}
}
