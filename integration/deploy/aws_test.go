//go:build outside

package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
)

func TestStacksPassCfnLint(t *testing.T) {
	t.Parallel()
	run(t, harness.Root(t), nil, "cfn-lint", "--include-checks=I", "--", ecsStack, ec2Stack)
}

// secret is a value that Secrets Manager could generate.
func (s stack) secret(t *testing.T, name string) string {
	rules := s.at("Resources/" + name + "/Properties/GenerateSecretString")
	length, err := strconv.Atoi(rules.at("PasswordLength").Value)
	must(t, err)
	alphabet := "aZ9"
	if rules.at("ExcludePunctuation").Value != "true" {
		alphabet += "%"
	}
	return strings.Repeat(alphabet, length)[:length]
}

// onInstance gives a node moto, and a metadata service that knows its address.
func onInstance(t *testing.T, moto *tools.Moto, n *harness.Node) {
	n.Env = slices.Concat(moto.Env(), cloudmock.NewIMDS(t, cloudmock.Host{Region: "eu-west-1", PrivateIP: n.IP.String()}).Env())
}

func TestECSTasksFormACluster(t *testing.T) {
	t.Parallel()
	s, c, moto := parseStack(t, repoFile(t, ecsStack)), harness.New(t), tools.StartMoto(t)
	place := func(service, name string) *harness.Node {
		properties := s.at("Resources/" + service + "/Properties")
		task, n := s.at("Resources/"+properties.at("TaskDefinition").Value+"/Properties"), c.Node(name)
		moto.RunHostTask(s.eval(properties.at("Cluster")), s.eval(task.at("Family")), n.IP.String())
		onInstance(t, moto, n)
		for _, secret := range container(task).at("Secrets").items() {
			n.Env = append(n.Env, secret.at("Name").Value+"="+s.secret(t, secret.at("ValueFrom").Value))
		}
		// The harness supplies the first word, and stands in for the host's name, address and volume.
		command := s.command(task)
		if command[0] != "agent" {
			t.Fatalf("the command is %q", command)
		}
		n.Args = append(command[1:], "-data-dir="+n.DataDir)
		return n
	}
	servers := []*harness.Node{place("Servers", "s1"), place("Servers", "s2"), place("Servers", "s3")}
	client := place("Clients", "c1")
	formed(t, servers, client)

	health := container(s.at("Resources/ServerTask/Properties")).at("HealthCheck/Command").texts()
	servers[0].CLI(health[2:]...)
	found := client.CLI("discover", s.eval(s.at("Outputs/RetryJoin/Value")))
	if harness.Contains(t, found, harness.Addrs(servers...)...); strings.Contains(found, client.IP.String()) {
		t.Errorf("the stack's join string also finds the client:\n%s", found)
	}
}

func TestEC2InstancesFormACluster(t *testing.T) {
	t.Parallel()
	s, c, moto := parseStack(t, repoFile(t, ec2Stack)), harness.New(t), tools.StartMoto(t)
	launch := func(group, name string) *harness.Node {
		properties, n, tags := s.at("Resources/"+group+"/Properties"), c.Node(name), map[string]string{}
		for _, tag := range properties.at("Tags").items() {
			if tag.at("PropagateAtLaunch").Value == "true" {
				tags[tag.at("Key").Value] = s.eval(tag.at("Value"))
			}
		}
		moto.RunInstance(n.IP.String(), tags)
		onInstance(t, moto, n)
		script := s.userData(s.at("Resources/" + properties.at("LaunchTemplate/LaunchTemplateId").Value + "/Properties"))
		config := regexp.MustCompile(`(?s)stack\.hcl.*?\n(.*?)\n(EOF|'@)\n`).FindStringSubmatch(script)
		if config == nil {
			t.Fatalf("%s writes no config:\n%s", group, script)
		}
		key := harness.WriteFile(t, n.Dir+"/gossip.key", s.secret(t, "GossipKey")+"\r\n")
		n.HCL = []string{config[1], fmt.Sprintf("data_dir = %q\nencrypt_file = %q", n.DataDir, key)}
		return n
	}
	formed(t, []*harness.Node{launch("Servers", "s1"), launch("Servers", "s2"), launch("Servers", "s3")},
		launch("LinuxClients", "linux"), launch("WindowsClients", "windows"))
}
