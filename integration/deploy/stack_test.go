package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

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
	s.checkSecrecy(&f)
	s.checkBucket(&f)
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
		if script := s.userData(s.launchTemplate(name)); strings.Contains(script, "stack.hcl") {
			count := s.at("Resources/" + name + "/CreationPolicy/ResourceSignal/Count")
			f.unless(s.eval(count) == s.eval(group.at("MinSize")), name, "the stack does not wait for each agent")
		}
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
	for name := range s.all("IAM::Role") {
		for _, statement := range s.statements(name) {
			narrowed := statement.at("Resource").Value != "*" || statement.at("Condition").exists()
			for _, action := range statement.at("Action").texts() {
				f.unless(!strings.Contains(action, "*") && (narrowed || slices.Contains(global, action)), name, action+" is granted too widely")
			}
		}
	}
}

func (s stack) checkSecrecy(f *findings) {
	for name := range s.all("IAM::Role") {
		secrets := s.granted(name, "secretsmanager:GetSecretValue")
		objects := slices.Concat(s.granted(name, "s3:GetObject"), s.granted(name, "s3:PutObject"), s.granted(name, "s3:DeleteObject"))
		if !strings.HasPrefix(name, "Server") {
			f.unless(len(secrets) == 0, name, "a client can read a secret")
			f.unless(!strings.Contains(strings.Join(objects, " "), s.ref("Backups")), name, "a client can reach the backups")
		}
	}
	for name, template := range s.all("EC2::LaunchTemplate") {
		f.unless(strings.HasPrefix(name, "Server") == strings.HasPrefix(s.instanceRole(template), "Server"), name, "servers and clients share a role")
		f.unless(!regexp.MustCompile(`resolve:|set -\w*x`).MatchString(s.userData(template)), name, "a secret may reach the user data or its log")
	}
	for name, task := range s.all("ECS::TaskDefinition") {
		for _, role := range []string{"TaskRoleArn", "ExecutionRoleArn"} {
			f.unless(strings.HasPrefix(name, "Server") == strings.HasPrefix(owner(task.at(role)), "Server"), name, "servers and clients share a role")
		}
		for _, v := range s.list(container(task).at("Environment")) {
			f.unless(!strings.HasPrefix(v.at("Name").Value, "MUSTER_") && !strings.Contains(s.eval(v.at("Value")), "resolve:"), name, "a secret is in the plain environment")
		}
	}
}

func (s stack) checkBucket(f *findings) {
	bucket := s.at("Resources/Backups")
	f.unless(bucket.at("DeletionPolicy").Value == "Retain" && bucket.at("UpdateReplacePolicy").Value == "Retain", "Backups", "the backups go with the stack")
	f.unless(bucket.at("Properties/BucketEncryption").exists(), "Backups", "the bucket is not encrypted")
	for _, block := range []string{"BlockPublicAcls", "BlockPublicPolicy", "IgnorePublicAcls", "RestrictPublicBuckets"} {
		f.unless(bucket.at("Properties/PublicAccessBlockConfiguration/"+block).Value == "true", "Backups", "the bucket could be made public")
	}
	for _, rule := range bucket.at("Properties/LifecycleConfiguration/Rules").items() {
		f.unless(!rule.at("ExpirationInDays").exists(), "Backups", "an idle cluster's only archive would expire")
	}
	role := "ServerRole"
	if len(s.all("ECS::Cluster")) > 0 {
		role = "ServerTaskRole"
	}
	objects := "arn:aws:s3:::" + strings.TrimPrefix(s.eval(s.at("Outputs/BackupTarget/Value")), "s3://") + "/*"
	for action, resource := range map[string]string{"s3:ListBucket": s.ref("Backups.Arn"), "s3:GetObject": objects, "s3:PutObject": objects, "s3:DeleteObject": objects} {
		f.unless(slices.Contains(s.granted(role, action), resource), role, "the servers lack "+action)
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
		f.unless(!container(task).at("PortMappings").exists(), name, "host mode needs no port mappings")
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
	const arn, key = "Arn: !GetAtt InstanceProfile.Arn", "- ClientsHaveKey\n                - {Effect"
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
		{both, "Resource: !Ref ClusterSecretArn", `Resource: "*"`, "too widely"},
		{ecs, "DRAINING=true", "DRAINING=false", "draining"},
		{ecs, "OnDemandBaseCapacity: !Ref ServerCount", "OnDemandBaseCapacity: 1", "on Spot"},
		{ecs, "muster.lifecycle == on-demand", "lifecycle == on-demand", "on Spot"},
		{ecs, "attribute:ecs.availability-zone", "instanceId", "zones"},
		{ecs, "-data-dir=/var/lib/muster", "-data-dir=/data", "not on the host"},
		{ecs, "install -d -o 65532 -g 65532", "install -d", "cannot write"},
		{ecs, "Ulimits:", "PortMappings: [{ContainerPort: 8301}]\n          Ulimits:", "port mappings"},
		{ec2, "Count: !Ref ServerCount", "Count: 1", "does not wait"},
		{both, key, strings.Replace(key, "ClientsHaveKey", "ServersHaveSecret", 1), "a client can read a secret"},
		{ec2, "  # The clients' role.", "  Other: {Type: AWS::IAM::Role, Properties: {Policies: [{PolicyDocument: {Statement: [{Action: s3:GetObject, Resource: !Ref Backups}]}}]}}\n  #", "a client can reach the backups"},
		{ec2, arn, "Arn: !GetAtt ServerProfile.Arn", "share a role"},
		{ecs, "!GetAtt ExecutionRole.Arn", "!GetAtt ServerExecutionRole.Arn", "share a role"},
		{ec2, "set -euo", "set -euxo", "its log"},
		{ecs, "Name: AWS_REGION", "Name: MUSTER_CLUSTER_SECRET", "plain environment"},
		{both, "AWS::S3::Bucket\n    DeletionPolicy: Retain", "AWS::S3::Bucket", "go with the stack"},
		{both, "BucketEncryption:", "Encryption:", "not encrypted"},
		{both, "BlockPublicPolicy: true", "BlockPublicPolicy: false", "made public"},
		{both, "ExpiredObjectDeleteMarker: true", "ExpirationInDays: 30", "would expire"},
		{both, "${Backups.Arn}/muster/*", "${Backups.Arn}/muster", "lack s3:PutObject"},
	} {
		for _, file := range c.files {
			found := parseStack(t, strings.Replace(repoFile(t, file), c.right, c.wrong, 1)).mistakes()
			if !strings.Contains(strings.Join(found, "\n"), c.finding) {
				t.Errorf("%s with %q: want %q, but found %q", file, c.wrong, c.finding, found)
			}
		}
	}
}

func TestAnUpdateCannotCloseAnOpenStackByDefault(t *testing.T) {
	for file, release := range map[string]string{ecsStack: "ImageTag", ec2Stack: "Version"} {
		s, pin := parseStack(t, repoFile(t, file)), "sha256:"+strings.Repeat("0", 64)
		for _, c := range []struct {
			given   []string
			refusal string
		}{
			{nil, "set Security=open"},
			{[]string{"ClusterPin", pin}, "needs ClusterSecretArn"},
			{[]string{"Security", "closing-1", "ClusterSecretArn", secretARN}, "and ClusterPin"},
			{[]string{"Security", "open", release, "0.1.0"}, "Set " + release},
			{[]string{"ClusterSecretArn", secretARN, "ClusterPin", "muster-secret-" + strings.Repeat("A", 52)}, "agent secret pin"},
			{[]string{"ClusterSecretArn", "muster", "ClusterPin", pin}, "whole ARN"},
			{[]string{"Security", "open"}, ""},
			{[]string{"ClusterSecretArn", secretARN, "ClusterPin", pin + "," + pin}, ""},
		} {
			if got := s.with(c.given...).refusal(); !strings.Contains(got, c.refusal) || (got == "") != (c.refusal == "") {
				t.Errorf("%s with %q: want the refusal %q, got %q", file, c.given, c.refusal, got)
			}
		}
	}
}
