//go:build outside

package deploy

import (
	"crypto/rand"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func (d *deployment) task(service string) *node {
	return d.properties(d.properties(service).at("TaskDefinition").Value)
}

// place makes a host for one task of a service.
func (d *deployment) place(service, name string) *harness.Node {
	n := d.cluster.Node(name, brisk(service))
	d.moto.RunHostTask(d.eval(d.properties(service).at("Cluster")), d.eval(d.task(service).at("Family")), n.IP.String())
	d.define(service, n)
	return n
}

func (d *deployment) placeServers(prefix string) []*harness.Node {
	return []*harness.Node{d.place("Servers", prefix+"1"), d.place("Servers", prefix+"2"), d.place("Servers", prefix+"3")}
}

// define makes a node a new task of a service.
func (d *deployment) define(service string, n *harness.Node) {
	task := d.task(service)
	n.Env = nil
	d.assume(n, owner(task.at("TaskRoleArn")), rand.Text())
	for _, v := range d.list(container(task).at("Environment")) {
		n.Env = append(n.Env, v.at("Name").Value+"="+d.eval(v.at("Value")))
	}
	for _, v := range d.list(container(task).at("Secrets")) {
		value, ok := d.readable(owner(task.at("ExecutionRoleArn")))[d.eval(v.at("ValueFrom"))]
		if !ok {
			d.t.Fatalf("the execution role of %s may not read %s", service, v.at("ValueFrom").Value)
		}
		n.Env = append(n.Env, v.at("Name").Value+"="+value)
	}
	// The harness supplies the first word, and stands in for the host's name, address and volume.
	command := d.command(task)
	if command[0] != "agent" {
		d.t.Fatalf("the command is %q", command)
	}
	n.Args = append(command[1:], "-data-dir="+n.DataDir)
}

func TestECSTasksFormAClosedClusterAndComeBackFromNothing(t *testing.T) {
	t.Parallel()
	d := deploy(t, ecsStack)
	servers, client := d.placeServers("s"), d.place("Clients", "c1")
	d.closed(t, servers, client)

	servers[0].Token = ""
	servers[0].CLI(container(d.task("Servers")).at("HealthCheck/Command").texts()[2:]...)
	found := client.CLI("discover", d.eval(d.at("Outputs/RetryJoin/Value")))
	if harness.Contains(t, found, harness.Addrs(servers...)...); strings.Contains(found, client.IP.String()) {
		t.Errorf("the stack's join string also finds the client:\n%s", found)
	}
	stranger := d.place("Clients", "stranger")
	d.assume(stranger, "InstanceRole", "i-1")
	wantWhy(stranger.Start(), "is not trusted")
	stranger.Kill()

	client.Put("kept", "yes")
	client.Put("greeting", "goodbye")
	d.backedUp(client)
	for _, s := range servers {
		s.Kill()
	}
	d.closed(t, d.placeServers("new"), client)
	if got := client.Value("kept"); got != "yes" {
		t.Errorf("after the loss of every server, the client reads %q", got)
	}
}

func TestAnOpenECSStackClosesInStages(t *testing.T) {
	t.Parallel()
	d := deploy(t, ecsStack, "Security", "open")
	servers, client := d.placeServers("s"), d.place("Clients", "c1")
	formed(t, servers, client)
	client.Put("kept", "yes")
	for _, stage := range []string{"closing-1", "closing-2", "closing-3", "closed"} {
		d.stack = d.with("Security", stage)
		if stage == "closing-3" {
			client.Token = d.token
		}
		// ECS rolls both services at once, so the client's turn comes while the servers differ.
		roll(servers, func(n *harness.Node) {
			d.define("Servers", n)
			if n == servers[1] {
				roll([]*harness.Node{client}, func(n *harness.Node) { d.define("Clients", n) })
			}
			client.Put("stage", stage)
		})
	}
	d.closed(t, servers, client)
	if got := client.Value("kept"); got != "yes" {
		t.Errorf("the closed cluster reads %q", got)
	}

	// The stack's old key can now go, and a new server still gets in.
	key := strings.TrimSpace(client.CLI("keygen"))
	for _, step := range []string{"-install=" + key, "-use=" + key, "-remove=" + d.generated("GossipKey")} {
		servers[0].CLI("keyring", step)
	}
	d.place("Servers", "s4").Start().WaitReady()
}
