package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	ecsStack = "deploy/aws/ecs.yaml"
	ec2Stack = "deploy/aws/ec2.yaml"
)

// stack is a CloudFormation template, deployed as "prod" with its defaults.
type stack struct{ *node }

func parseStack(t *testing.T, text string) stack { return stack{parseYAML(t, text)[0]} }

// all returns the properties of the resources of a type, by name.
func (s stack) all(kind string) map[string]*node {
	found := map[string]*node{}
	for name, resource := range s.at("Resources").fields() {
		if resource.at("Type").Value == "AWS::"+kind {
			found[name] = resource.at("Properties")
		}
	}
	return found
}

// ref gives a resource a made-up name, as CloudFormation does, so that a guess at it is wrong.
func (s stack) ref(name string) string {
	switch {
	case name == "AWS::StackName":
		return "prod"
	case name == "AWS::Region":
		return "eu-west-1"
	case s.at("Parameters/" + name + "/Default").exists():
		return s.at("Parameters/" + name + "/Default").Value
	}
	return "prod-" + name + "-x7Kq"
}

func (s stack) eval(n *node) string {
	switch n.Tag {
	case "!Ref":
		return s.ref(n.Value)
	case "!Sub":
		return regexp.MustCompile(`\$\{[^}]+\}`).ReplaceAllStringFunc(n.Value, func(v string) string { return s.ref(v[2 : len(v)-1]) })
	}
	return n.Value
}

func (s stack) userData(template *node) string {
	return s.eval(template.at("LaunchTemplateData/UserData/Fn::Base64"))
}

func container(task *node) *node { return task.at("ContainerDefinitions").items()[0] }

func (s stack) command(task *node) (args []string) {
	for _, arg := range container(task).at("Command").items() {
		args = append(args, s.eval(arg))
	}
	return args
}

// findings collects what is wrong with a stack.
type findings []string

func (f *findings) unless(ok bool, name, problem string) {
	if !ok {
		*f = append(*f, name+": "+problem)
	}
}

func (s stack) mistakes() (f findings) {
	s.checkInstances(&f)
	s.checkAccess(&f)
	if len(s.all("ECS::Cluster")) > 0 {
		s.checkECS(&f)
	}
	return f
}

func (s stack) checkInstances(f *findings) {
	for name, template := range s.all("EC2::LaunchTemplate") {
		data := template.at("LaunchTemplateData")
		image, profile := s.at("Parameters/"+data.at("ImageId").Value), data.at("IamInstanceProfile")
		f.unless(image.at("Type").Value == "AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>", name, "the AMI parameter is not of the SSM type")
		f.unless(profile.at("Arn").exists() != profile.at("Name").exists(), name, "the instance profile needs a name or an ARN, not both")
		f.unless(profile.at("Arn").Tag != "!Ref", name, "Ref gives a profile's name, not its ARN")
		for _, nic := range data.at("NetworkInterfaces").items() {
			f.unless(!nic.at("SubnetId").exists(), name, "the launch template fixes a subnet")
		}
		f.unless(data.at("MetadataOptions/HttpTokens").Value == "required", name, "IMDSv2 is not required")
		f.unless(data.at("MetadataOptions/HttpPutResponseHopLimit").Value == "2", name, "the hop limit is not 2")
		for _, line := range regexp.MustCompile(`retry_join = \["(.*)"\]`).FindAllStringSubmatch(s.userData(template), -1) {
			f.unless(!strings.ContainsAny(line[1], `"'`), name, "the join string has inner quotes")
		}
	}
	for name, group := range s.all("AutoScaling::AutoScalingGroup") {
		subnets := s.at("Parameters/" + group.at("VPCZoneIdentifier").Value)
		f.unless(subnets.at("Type").Value == "List<AWS::EC2::Subnet::Id>", name, "the group has no list of subnets")
	}
}

func (s stack) checkAccess(f *findings) {
	var open []string
	for name, rule := range s.all("EC2::SecurityGroupIngress") {
		f.unless(rule.at("SourceSecurityGroupId").exists(), name, "a port is open beyond the members")
		open = append(open, fmt.Sprintf("%s-%s/%s", rule.at("FromPort").Value, rule.at("ToPort").Value, rule.at("IpProtocol").Value))
	}
	for _, port := range []string{"8300-8300/tcp", "8301-8301/tcp", "8301-8301/udp"} {
		f.unless(slices.Contains(open, port), port, "a port is closed")
	}
	// AWS lets no resource be named for these.
	global := []string{"ec2:DescribeInstances", "ecs:DiscoverPollEndpoint", "ecr:GetAuthorizationToken"}
	for name, role := range s.all("IAM::Role") {
		for _, policy := range role.at("Policies").items() {
			for _, statement := range policy.at("PolicyDocument/Statement").items() {
				narrowed := statement.at("Resource").Value != "*" || statement.at("Condition").exists()
				for _, action := range statement.at("Action").texts() {
					f.unless(!strings.Contains(action, "*") && (narrowed || slices.Contains(global, action)), name, action+" is granted too widely")
				}
			}
		}
	}
}

func (s stack) checkECS(f *findings) {
	servers, script := s.at("Resources/Servers/Properties"), s.userData(s.at("Resources/LaunchTemplate/Properties"))
	lines := strings.Split(script, "\n")
	f.unless(slices.Contains(lines, "ECS_CLUSTER="+s.eval(servers.at("Cluster"))), "LaunchTemplate", "ECS_CLUSTER is not the cluster's real name")
	f.unless(slices.Contains(lines, "ECS_ENABLE_SPOT_INSTANCE_DRAINING=true"), "LaunchTemplate", "Spot draining is off")
	base := s.at("Resources/Instances/Properties/MixedInstancesPolicy/InstancesDistribution/OnDemandBaseCapacity")
	onDemand := slices.ContainsFunc(servers.at("PlacementConstraints").items(), func(c *node) bool {
		attribute, ok := strings.CutSuffix(strings.TrimPrefix(c.at("Expression").Value, "attribute:"), " == on-demand")
		return ok && strings.Contains(script, `ECS_INSTANCE_ATTRIBUTES={"`+attribute+`"`)
	})
	f.unless(onDemand && s.eval(base) == s.eval(servers.at("DesiredCount")), "Servers", "servers may land on Spot")
	f.unless(slices.ContainsFunc(servers.at("PlacementStrategies").items(), func(p *node) bool {
		return p.at("Type").Value == "spread" && p.at("Field").Value == "attribute:ecs.availability-zone"
	}), "Servers", "servers are not spread over zones")
	for name, task := range s.all("ECS::TaskDefinition") {
		args := s.command(task)
		f.unless(!strings.ContainsAny(strings.Join(args, " "), `"'`), name, "the join string has inner quotes")
		mount, volume := container(task).at("MountPoints").items()[0], task.at("Volumes").items()[0]
		f.unless(slices.Contains(args, "-data-dir="+mount.at("ContainerPath").Value) && volume.at("Host/SourcePath").exists(), name, "the data is not on the host")
		user := strings.Replace(container(task).at("User").Value, ":", " -g ", 1)
		f.unless(strings.Contains(script, "install -d -o "+user+" -m 0750 "+volume.at("Host/SourcePath").Value+"\n"), name, "the task's user cannot write its volume")
	}
}

func TestStacksMakeNoneOfTheUsualMistakes(t *testing.T) {
	for _, file := range []string{ecsStack, ec2Stack} {
		for _, mistake := range parseStack(t, repoFile(t, file)).mistakes() {
			t.Errorf("%s: %s", file, mistake)
		}
	}
}

func TestEachMistakeIsCaught(t *testing.T) {
	both, ecs, ec2 := []string{ecsStack, ec2Stack}, []string{ecsStack}, []string{ec2Stack}
	const arn = "Arn: !GetAtt InstanceProfile.Arn"
	for _, c := range []struct {
		files                 []string
		right, wrong, finding string
	}{
		{both, "AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>", "AWS::EC2::Image::Id", "SSM type"},
		{ecs, "ECS_CLUSTER=${Cluster}", "ECS_CLUSTER=${AWS::StackName}", "real name"},
		{ecs, "Fn::Base64: !Sub |", "Fn::Base64: |", "real name"},
		{both, arn, arn + "\n          Name: !Ref InstanceProfile", "not both"},
		{both, arn, "Arn: !Ref InstanceProfile", "not its ARN"},
		{both, "SecurityGroupIds: [", "NetworkInterfaces: [{DeviceIndex: 0, SubnetId: subnet-1}]\n        SecurityGroupIds: [", "fixes a subnet"},
		{both, "VPCZoneIdentifier: !Ref SubnetIds", `AvailabilityZones: !GetAZs ""`, "no list of subnets"},
		{ecs, "-retry-join=provider=aws", `-retry-join="provider=aws`, "inner quotes"},
		{ec2, `retry_join = ["provider`, `retry_join = ["'provider`, "inner quotes"},
		{both, "HttpTokens: required", "HttpTokens: optional", "IMDSv2"},
		{both, "HopLimit: 2", "HopLimit: 1", "hop limit"},
		{both, "IpProtocol: udp", "IpProtocol: tcp", "8301/udp: a port is closed"},
		{both, "SourceSecurityGroupId: !GetAtt MemberSecurityGroup.GroupId", "CidrIp: 0.0.0.0/0", "beyond the members"},
		{both, "ec2:DescribeInstances", "ec2:Describe*", "too widely"},
		{both, "Resource: !Ref GossipKey", `Resource: "*"`, "too widely"},
		{ecs, "DRAINING=true", "DRAINING=false", "draining"},
		{ecs, "OnDemandBaseCapacity: !Ref ServerCount", "OnDemandBaseCapacity: 1", "on Spot"},
		{ecs, "muster.lifecycle == on-demand", "lifecycle == on-demand", "on Spot"},
		{ecs, "attribute:ecs.availability-zone", "instanceId", "zones"},
		{ecs, "-data-dir=/var/lib/muster", "-data-dir=/data", "not on the host"},
		{ecs, "install -d -o 65532 -g 65532", "install -d", "cannot write"},
	} {
		for _, file := range c.files {
			found := parseStack(t, strings.Replace(repoFile(t, file), c.right, c.wrong, 1)).mistakes()
			if !strings.Contains(strings.Join(found, "\n"), c.finding) {
				t.Errorf("%s with %q: want %q, but found %q", file, c.wrong, c.finding, found)
			}
		}
	}
}
