AWSTemplateFormatVersion: "2010-09-09"
Description: Muster on EC2. Servers, Linux clients and Windows clients, each in an Auto Scaling group.

Parameters:
  VpcId:
    Type: AWS::EC2::VPC::Id
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: One subnet in each zone, with a route to AWS's APIs.
  ServerCount:
    Type: Number
    Default: 3
    AllowedValues: [3, 5]
  SessionManager:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether Session Manager may open a shell on the instances, which have no other way in.
  Bucket:
    Type: String
    AllowedPattern: "[a-z0-9.-]+"
    Description: The S3 bucket that holds the release's rpm and Windows zip.
  Prefix:
    Type: String
    Default: muster/
    AllowedPattern: "([A-Za-z0-9._-]+/)*"
    Description: Their folder in the bucket, with its final slash.
  Version:
    Type: String
    Default: 0.2.0
    AllowedPattern: "[A-Za-z0-9.-]+"
  LinuxClientCount:
    Type: Number
    Default: 1
    MinValue: 0
  WindowsClientCount:
    Type: Number
    Default: 1
    MinValue: 0
  LinuxInstanceType:
    Type: String
    Default: t3.small
  WindowsInstanceType:
    Type: String
    Default: t3.medium
  LinuxImageId:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64
  WindowsImageId:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/ami-windows-latest/Windows_Server-2022-English-Full-Base

Conditions:
  WithSessionManager: !Equals [!Ref SessionManager, "true"]

Resources:
  # 32 letters and digits are the base64 of a 24-byte key.
  GossipKey:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      Description: Muster's gossip key
      GenerateSecretString: {PasswordLength: 32, ExcludePunctuation: true}

  MemberSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Muster agents
      VpcId: !Ref VpcId

  GossipTcpIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Gossip
      GroupId: !GetAtt MemberSecurityGroup.GroupId
      SourceSecurityGroupId: !GetAtt MemberSecurityGroup.GroupId
      IpProtocol: tcp
      FromPort: 8301
      ToPort: 8301

  GossipUdpIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Gossip
      GroupId: !GetAtt MemberSecurityGroup.GroupId
      SourceSecurityGroupId: !GetAtt MemberSecurityGroup.GroupId
      IpProtocol: udp
      FromPort: 8301
      ToPort: 8301

  ServerRpcIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Server RPC and raft
      GroupId: !GetAtt MemberSecurityGroup.GroupId
      SourceSecurityGroupId: !GetAtt MemberSecurityGroup.GroupId
      IpProtocol: tcp
      FromPort: 8300
      ToPort: 8300

  InstanceRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: !If
        - WithSessionManager
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: muster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:DescribeInstances
                Resource: "*"
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref GossipKey
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Prefix}muster_*

  InstanceProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref InstanceRole]

  ServerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref LinuxImageId
        InstanceType: !Ref LinuxInstanceType
        IamInstanceProfile:
          Arn: !GetAtt InstanceProfile.Arn
        SecurityGroupIds: [!GetAtt MemberSecurityGroup.GroupId]
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 2}
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs: {VolumeType: gp3, VolumeSize: 30, Encrypted: true}
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail
            arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
            aws s3 cp --region ${AWS::Region} "s3://${Bucket}/${Prefix}muster_${Version}_linux_$arch.rpm" /root/muster.rpm
            rpm --install /root/muster.rpm
            install -m 0640 -g muster /dev/null /etc/muster.d/gossip.key
            aws secretsmanager get-secret-value --region ${AWS::Region} --secret-id '${GossipKey}' \
              --query SecretString --output text >/etc/muster.d/gossip.key
            cat >/etc/muster.d/stack.hcl <<'EOF'
            server = true
            bootstrap_expect = ${ServerCount}
            ui = true
            advertise_from = "ec2"
            encrypt_file = "/etc/muster.d/gossip.key"
            retry_join = ["provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}"]
            EOF
            systemctl enable --now muster

  # There is no UpdatePolicy: a server's data is on its instance, so replace instances one at a time.
  Servers:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      VPCZoneIdentifier: !Ref SubnetIds
      MinSize: !Ref ServerCount
      MaxSize: !Ref ServerCount
      LaunchTemplate:
        LaunchTemplateId: !Ref ServerTemplate
        Version: !GetAtt ServerTemplate.LatestVersionNumber
      Tags:
        - {Key: Name, Value: !Sub "${AWS::StackName}-server", PropagateAtLaunch: true}
        - {Key: muster-servers, Value: !Ref "AWS::StackName", PropagateAtLaunch: true}

  LinuxClientTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref LinuxImageId
        InstanceType: !Ref LinuxInstanceType
        IamInstanceProfile:
          Arn: !GetAtt InstanceProfile.Arn
        SecurityGroupIds: [!GetAtt MemberSecurityGroup.GroupId]
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 2}
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs: {VolumeType: gp3, VolumeSize: 8, Encrypted: true}
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail
            arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
            aws s3 cp --region ${AWS::Region} "s3://${Bucket}/${Prefix}muster_${Version}_linux_$arch.rpm" /root/muster.rpm
            rpm --install /root/muster.rpm
            install -m 0640 -g muster /dev/null /etc/muster.d/gossip.key
            aws secretsmanager get-secret-value --region ${AWS::Region} --secret-id '${GossipKey}' \
              --query SecretString --output text >/etc/muster.d/gossip.key
            cat >/etc/muster.d/stack.hcl <<'EOF'
            advertise_from = "ec2"
            encrypt_file = "/etc/muster.d/gossip.key"
            retry_join = ["provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}"]
            EOF
            systemctl enable --now muster

  LinuxClients:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      VPCZoneIdentifier: !Ref SubnetIds
      MinSize: !Ref LinuxClientCount
      MaxSize: !Ref LinuxClientCount
      LaunchTemplate:
        LaunchTemplateId: !Ref LinuxClientTemplate
        Version: !GetAtt LinuxClientTemplate.LatestVersionNumber
      Tags:
        - {Key: Name, Value: !Sub "${AWS::StackName}-linux-client", PropagateAtLaunch: true}

  WindowsClientTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref WindowsImageId
        InstanceType: !Ref WindowsInstanceType
        IamInstanceProfile:
          Arn: !GetAtt InstanceProfile.Arn
        SecurityGroupIds: [!GetAtt MemberSecurityGroup.GroupId]
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 2}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeType: gp3, VolumeSize: 30, Encrypted: true}
        UserData:
          Fn::Base64: !Sub |
            <powershell>
            $ErrorActionPreference = 'Stop'
            $dir = 'C:\Program Files\Muster'
            New-Item -ItemType Directory -Force "$dir\config" | Out-Null
            Read-S3Object -Region ${AWS::Region} -BucketName '${Bucket}' -Key '${Prefix}muster_${Version}_windows_amd64.zip' -File "$dir\muster.zip"
            Expand-Archive "$dir\muster.zip" $dir -Force
            icacls "$dir\config" /inheritance:r /grant '*S-1-5-18:(OI)(CI)F' '*S-1-5-32-544:(OI)(CI)F'
            Set-Content "$dir\config\gossip.key" (Get-SECSecretValue -Region ${AWS::Region} -SecretId '${GossipKey}').SecretString
            Set-Content "$dir\config\stack.hcl" @'
            data_dir = "C:/ProgramData/Muster/data"
            advertise_from = "ec2"
            encrypt_file = "C:/Program Files/Muster/config/gossip.key"
            retry_join = ["provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}"]
            '@
            foreach ($protocol in 'TCP', 'UDP') {
              New-NetFirewallRule -DisplayName 'Muster gossip' -Direction Inbound -Action Allow -Protocol $protocol -LocalPort 8301
            }
            & "$dir\agent.exe" service install "-config-dir=$dir\config"
            if ($LASTEXITCODE) { exit $LASTEXITCODE }
            & "$dir\agent.exe" service start
            exit $LASTEXITCODE
            </powershell>

  WindowsClients:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      VPCZoneIdentifier: !Ref SubnetIds
      MinSize: !Ref WindowsClientCount
      MaxSize: !Ref WindowsClientCount
      LaunchTemplate:
        LaunchTemplateId: !Ref WindowsClientTemplate
        Version: !GetAtt WindowsClientTemplate.LatestVersionNumber
      Tags:
        - {Key: Name, Value: !Sub "${AWS::StackName}-windows-client", PropagateAtLaunch: true}

Outputs:
  RetryJoin:
    Description: The retry_join entry for further clients.
    Value: !Sub provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}
  GossipKeyArn:
    Description: The secret that holds the gossip key.
    Value: !Ref GossipKey
  MemberSecurityGroupId:
    Description: The security group to give to further clients.
    Value: !GetAtt MemberSecurityGroup.GroupId
