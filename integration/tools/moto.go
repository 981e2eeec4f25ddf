//go:build outside

package tools

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// motoLauncher mends two habits of moto's ECS: a task gets a random address in 10.0.0.0/8, where
// no test may send anything, and it ages towards STOPPED each time it is described.
const motoLauncher = `
import sys, moto.ecs.models, moto.server
from moto.moto_api import state_manager
addresses = iter(sys.argv[2:])
moto.ecs.models.random_private_ip = lambda *a, **k: next(addresses)
state_manager.set_transition("ecs::task", {"progression": "manual", "times": 10**9})
moto.server.main(["-H", "127.0.0.1", "-p", sys.argv[1]])
`

const motoRegion = "eu-west-1"

// Moto is an emulator of EC2, ECS and S3. It does not check signatures.
type Moto struct {
	URL string

	t       testing.TB
	ec2     *ec2.Client
	subnets map[string]*ec2types.Subnet // by CIDR block
}

// StartMoto starts moto. ECS tasks get the addresses taskIPs, in order.
func StartMoto(t testing.TB, taskIPs ...string) *Moto {
	t.Helper()
	server, err := filepath.EvalSymlinks(find(t, "moto_server", "moto"))
	check(t, err)
	python := filepath.Join(filepath.Dir(server), "python3") // the one that has moto
	addr := freeAddrs(t, 1)[0]
	_, port, _ := net.SplitHostPort(addr)
	start(t, append([]string{python, "-c", motoLauncher, port}, taskIPs...), listening(addr))

	m := &Moto{URL: "http://" + addr, t: t, subnets: map[string]*ec2types.Subnet{}}
	config := aws.Config{Region: motoRegion, BaseEndpoint: &m.URL, Credentials: credentials.NewStaticCredentialsProvider("moto-id", "moto-secret", "")}
	m.ec2 = ec2.NewFromConfig(config)
	return m
}

// Env points the SDK at moto, and turns the metadata service off.
func (m *Moto) Env() []string {
	return []string{"AWS_ENDPOINT_URL=" + m.URL, "AWS_REGION=" + motoRegion,
		"AWS_ACCESS_KEY_ID=moto-id", "AWS_SECRET_ACCESS_KEY=moto-secret", "AWS_EC2_METADATA_DISABLED=true"}
}

// subnetFor returns a subnet that holds ip, since moto checks that.
func (m *Moto) subnetFor(ip string) *ec2types.Subnet {
	m.t.Helper()
	_, network, err := net.ParseCIDR(ip + "/16")
	check(m.t, err)
	block, ctx := network.String(), m.t.Context()
	if m.subnets[block] == nil {
		vpc, err := m.ec2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: &block})
		check(m.t, err)
		_, err = m.ec2.ModifyVpcAttribute(ctx, &ec2.ModifyVpcAttributeInput{ // RunTask needs it
			VpcId: vpc.Vpc.VpcId, EnableDnsHostnames: &ec2types.AttributeBooleanValue{Value: aws.Bool(true)}})
		check(m.t, err)
		subnet, err := m.ec2.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: vpc.Vpc.VpcId, CidrBlock: &block})
		check(m.t, err)
		m.subnets[block] = subnet.Subnet
	}
	return m.subnets[block]
}

// RunInstance launches an instance and returns its ID.
func (m *Moto) RunInstance(ip string, tags map[string]string) string {
	m.t.Helper()
	tagged := ec2types.TagSpecification{ResourceType: ec2types.ResourceTypeInstance}
	for key, value := range tags {
		tagged.Tags = append(tagged.Tags, ec2types.Tag{Key: &key, Value: &value})
	}
	out, err := m.ec2.RunInstances(m.t.Context(), &ec2.RunInstancesInput{
		ImageId: aws.String("ami-12c6146b"), MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
		SubnetId: m.subnetFor(ip).SubnetId, PrivateIpAddress: &ip, TagSpecifications: []ec2types.TagSpecification{tagged},
	})
	check(m.t, err)
	return *out.Instances[0].InstanceId
}

// StopInstance stops an instance.
func (m *Moto) StopInstance(id string) {
	m.t.Helper()
	_, err := m.ec2.StopInstances(m.t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{id}})
	check(m.t, err)
}

// RunTask starts a Fargate task at the next of StartMoto's addresses, tagged role=family, and
// returns its ARN. Its cluster is made if need be.
func (m *Moto) RunTask(cluster, family string) string {
	m.t.Helper()
	subnet := m.subnetFor("127.0.0.1")
	if len(m.callECS("DescribeClusters", `{"clusters":[%q]}`, cluster).Clusters) == 0 {
		m.callECS("CreateCluster", `{"clusterName":%q}`, cluster)
	}
	m.callECS("RegisterTaskDefinition", `{"family":%q,"networkMode":"awsvpc","cpu":"256","memory":"512",
		"containerDefinitions":[{"name":"agent","image":"muster","memory":64}]}`, family)
	groups, err := m.ec2.DescribeSecurityGroups(m.t.Context(), &ec2.DescribeSecurityGroupsInput{
		Filters: []ec2types.Filter{{Name: aws.String("vpc-id"), Values: []string{*subnet.VpcId}}}})
	check(m.t, err)
	return m.callECS("RunTask", `{"cluster":%q,"taskDefinition":%[2]q,"launchType":"FARGATE","tags":[{"key":"role","value":%[2]q}],
		"networkConfiguration":{"awsvpcConfiguration":{"subnets":[%q],"securityGroups":[%q]}}}`,
		cluster, family, *subnet.SubnetId, *groups.SecurityGroups[0].GroupId).Tasks[0].TaskARN
}

// StopTask stops a task.
func (m *Moto) StopTask(cluster, arn string) {
	m.t.Helper()
	m.callECS("StopTask", `{"cluster":%q,"task":%q}`, cluster, arn)
}

type ecsReply struct {
	Clusters []struct{}
	Tasks    []struct{ TaskARN string }
	Message  string
}

// callECS does without the SDK, which cannot decode moto's tasks: their containers' cpu is a number.
func (m *Moto) callECS(operation, format string, args ...any) (reply ecsReply) {
	m.t.Helper()
	req, err := http.NewRequestWithContext(m.t.Context(), http.MethodPost, m.URL, strings.NewReader(fmt.Sprintf(format, args...)))
	check(m.t, err)
	req.Header.Set("Content-Type", "application/x-amz-json-1.1")
	req.Header.Set("X-Amz-Target", "AmazonEC2ContainerServiceV20141113."+operation)
	// moto takes the service and the region from here.
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=moto-id/20260101/"+motoRegion+"/ecs/aws4_request, SignedHeaders=host, Signature=0")
	resp, err := http.DefaultClient.Do(req)
	check(m.t, err)
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil || resp.StatusCode != http.StatusOK {
		m.t.Fatalf("%s: %s, %s, %v", operation, resp.Status, reply.Message, err)
	}
	return reply
}
