//go:build outside && linux

package network

import (
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func TestDroppedUDPIsShownOnTheAffectedNodeOnly(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3)
	healthy(append(servers, client)...)
	lift := drop(t, "no_udp", fmt.Sprintf("ip daddr %s udp dport 8301", client.IP))
	shows(client, "udp_blocked", client.Addr(8301), "UDP port 8301")
	r := client.TryCLI("doctor")
	harness.Contains(t, r.Stdout, "FAILED       udp ", "FAILED       call_back ", "--protocol udp --port 8301")
	for _, s := range servers {
		if join := s.Join(); join["reason"] != "" || s.Members()["c1"] != 1 {
			t.Errorf("%s has %q and lists %v", s.Name, join, s.Members())
		}
	}
	lift()
	healthy(client)
}

// The rules that the doctor prints are run as they stand, until it is content.
func TestTheDoctorsRulesOpenAFirewall(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := c.Server("s1", 1)
	harness.StartReady(server)
	drop(t, "input", fmt.Sprintf("ip daddr %s ct state new meta l4proto { tcp, udp } th dport { 8300, 8301 }", server.IP))
	client := c.Client("c1", []*harness.Node{server}).Start()
	for _, reason := range []string{"timeout", "rpc_unreachable"} {
		shows(client, reason, server.IP.String(), "allow TCP")
		r := client.TryCLI("doctor")
		rules := regexp.MustCompile(`(?m)nft insert .*$`).FindAllString(r.Stdout, -1)
		if r.Code != 1 || len(rules) == 0 {
			t.Fatalf("doctor: %+v", r)
		}
		for _, rule := range rules {
			run(t, rule)
		}
	}
	healthy(client, server)
	client.WaitReady()
	client.CLI("doctor")
}

func TestAnRPCPortThatIsCutOffLater(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(1)
	lift := drop(t, "no_rpc", fmt.Sprintf("ip daddr %s tcp dport 8300", servers[0].IP))
	shows(client, "rpc_unreachable", servers[0].Addr(8300), "allow TCP port 8300")
	shows(servers[0], "rpc_unreachable", "c1")
	lift()
	healthy(client, servers[0])
}

func TestAnAgentThatCanOnlyCallOut(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(1)
	lift := drop(t, "no_calls", fmt.Sprintf("ip daddr %s meta l4proto { tcp, udp } th dport 8301", client.IP))
	shows(client, "advertise_unreachable", client.Addr(8301), "allow TCP and UDP port 8301")
	lift()
	healthy(client, servers[0])
}

func TestAServerThatIsCutOffLosesItsQuorum(t *testing.T) {
	t.Parallel()
	servers, _ := harness.New(t).Form(3)
	leader, others := harness.Leader(servers...)
	// The test's own requests come from 127.0.0.1.
	in := drop(t, "cut_in", "ip daddr "+leader.IP.String()+" ip saddr != 127.0.0.1")
	out := drop(t, "cut_out", "ip saddr "+leader.IP.String()+" ip daddr != 127.0.0.1")
	shows(leader, "quorum_lost", others[0].Name, others[1].Name)
	in()
	out()
	healthy(servers...)
}

func TestAConsulAgentIsAnotherCluster(t *testing.T) {
	t.Parallel()
	const key = "-encrypt=QUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUE="
	for name, args := range map[string][]string{"plain": nil, "encrypted": {key}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			ip := c.NextIP().String()
			consul := exec.Command("consul", append([]string{"agent", "-dev", "-bind=" + ip, "-client=" + ip, "-hcl=disable_update_check = true"}, args...)...)
			consul.Env, consul.SysProcAttr = harness.Environ(c.Dir), harness.DieWithParent()
			if err := consul.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() {
				_ = consul.Process.Kill()
				_ = consul.Wait()
			})
			harness.Eventually(t, "consul", func() error {
				conn, err := net.Dial("tcp", ip+":8500")
				if err == nil {
					_ = conn.Close()
				}
				return err
			})
			n := c.Node("c1")
			n.RetryJoin, n.Args = []string{ip}, args
			shows(n.Start(), "other_cluster", ip+":8301 is a Consul agent", "cannot share a cluster")
			if members := n.CLI("members", "-http-addr="+ip+":8500"); strings.Contains(members, n.IP.String()) || len(n.Members()) != 1 {
				t.Errorf("Consul lists:\n%s\nand the agent %v", members, n.Members())
			}
		})
	}
}

// It binds every address, so it runs before the parallel tests.
func TestSeveralPrivateAddressesAndOpenPorts(t *testing.T) {
	for _, command := range []string{
		"link add first type veth peer name second", "addr add 10.1.0.5/24 dev first", "addr add 192.168.7.5/24 dev second",
		"link set first up", "link set second up", "route add default via 192.168.7.1 dev second",
	} {
		run(t, "ip "+command)
	}
	defer run(t, "ip link delete first")
	c := harness.New(t)
	for bind, want := range map[string]string{
		"0.0.0.0": "192.168.7.5", `{{ GetInterfaceIP "first" }}`: "10.1.0.5",
		`{{ GetPrivateInterfaces | include "network" "10.1.0.0/16" | attr "address" }}`: "10.1.0.5",
	} {
		n := c.Server("s1", 1, fmt.Sprintf("bind_addr = %q\nclient_addr = \"0.0.0.0\"", bind))
		harness.StartReady(n)
		harness.Contains(t, n.CLI("members"), want+":8301")
		if bind == "0.0.0.0" {
			harness.Contains(t, n.Log(), "default route", "10.1.0.5")
		}
		// Warnings alone leave the exit code at zero.
		report := n.CLI("doctor")
		for _, port := range []string{"8300", "8301", "8302", "8500", "8600"} {
			harness.Contains(t, report, ":"+port+" is open to the network, unauthenticated")
		}
		n.Kill()
	}
}
