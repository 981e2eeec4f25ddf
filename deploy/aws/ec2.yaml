AWSTemplateFormatVersion: "2010-09-09"
Description: Muster on EC2. Servers, Linux clients and Windows clients, each in an Auto Scaling group.

Metadata:
  # The linter tries ClusterSecretArn's empty default in a policy, which the rule ClosingNeedsASecret prevents.
  cfn-lint: {config: {ignore_checks: [W1030]}}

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
  Security:
    Type: String
    Default: closed
    AllowedValues: [closed, open, closing-1, closing-2, closing-3]
    Description: A stack that is open must go through each closing stage to closed, as docs/aws.md says.
  ClusterSecretArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[A-Za-z0-9/_+=.@-]+-[A-Za-z0-9]{6})?"
    ConstraintDescription: must be a secret's whole ARN, and not its name or its value
    Description: The Secrets Manager secret that holds the file from 'agent secret create'. Only servers may read it.
  ClusterPin:
    Type: String
    Default: ""
    AllowedPattern: "(sha256:[0-9a-f]{64}(,sha256:[0-9a-f]{64})*)?"
    ConstraintDescription: must be what 'agent secret pin' prints, with commas between several
    Description: That secret's public pin, by which clients know the servers.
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

Rules:
  # This also stops an update that would close an open stack by default, and so split its cluster.
  ClosingNeedsASecret:
    RuleCondition: !Not [!Equals [!Ref Security, open]]
    Assertions:
      - Assert: !Not [!Or [!Equals [!Ref ClusterSecretArn, ""], !Equals [!Ref ClusterPin, ""]]]
        AssertDescription: >-
          A new stack needs ClusterSecretArn and ClusterPin. To update a stack that was made without them,
          set Security=open instead. See docs/aws.md.
  # An update keeps the stack's earlier value.
  ReleaseKnowsTheConfig:
    Assertions:
      - Assert: !Not [!Equals [!Ref Version, 0.1.0]]
        AssertDescription: Release 0.1.0 cannot read the config that this template writes. Set Version to a later one.

Mappings:
  # What the servers leave open, so that they still speak to agents of the stage before.
  Stages:
    open:
      Relaxed: "# Everything is open."
    closing-1:
      Relaxed: 'acl { default_policy = "allow" } tls { internal_rpc { verify_incoming = false, verify_outgoing = false, verify_server_hostname = false } }'
    closing-2:
      Relaxed: 'acl { default_policy = "allow" } tls { internal_rpc { verify_incoming = false } }'
    closing-3:
      Relaxed: "# Nothing is left open."
    closed:
      Relaxed: "# Nothing is left open."

Conditions:
  ServersHaveSecret: !Not [!Equals [!Ref Security, open]]
  ServersHaveKey: !Not [!Equals [!Ref Security, closed]]
  ClientsHaveKey: !Or [!Equals [!Ref Security, open], !Equals [!Ref Security, closing-1]]
  WithSessionManager: !Equals [!Ref SessionManager, "true"]

Resources:
  # 32 letters and digits are the base64 of a 24-byte key.
  # A closed stack has none: its key follows from the cluster secret, or is handed from server to server.
  GossipKey:
    Type: AWS::SecretsManager::Secret
    Condition: ServersHaveKey
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      Description: Muster's gossip key
      GenerateSecretString: {PasswordLength: 32, ExcludePunctuation: true}

  # Kept when the stack goes. An archive holds every key and token.
  Backups:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration: {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      # What a server deletes can be had back for three days. Current objects must never expire.
      VersioningConfiguration: {Status: Enabled}
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: 3}
            ExpiredObjectDeleteMarker: true

  BackupsPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Backups
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Backups.Arn, !Sub "${Backups.Arn}/*"]
            Condition:
              Bool: {"aws:SecureTransport": "false"}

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

  ServerRole:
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
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Prefix}muster_*
              - Effect: Allow
                Action: cloudformation:SignalResource
                Resource: !Ref AWS::StackId
              - !If
                - ServersHaveKey
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref GossipKey}
                - !Ref AWS::NoValue
              - !If
                - ServersHaveSecret
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref ClusterSecretArn}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Backups.Arn
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
                Resource: !Sub ${Backups.Arn}/muster/*

  ServerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref ServerRole]

  # The clients' role. Only EC2 may assume it, so its session's name is the instance's ID.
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
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Prefix}muster_*
              - Effect: Allow
                Action: cloudformation:SignalResource
                Resource: !Ref AWS::StackId
              - !If
                - ClientsHaveKey
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref GossipKey}
                - !Ref AWS::NoValue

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
          Arn: !GetAtt ServerProfile.Arn
        SecurityGroupIds: [!GetAtt MemberSecurityGroup.GroupId]
        MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 2}
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs: {VolumeType: gp3, VolumeSize: 30, Encrypted: true}
        UserData:
          Fn::Base64: !Sub
            - |
              #!/bin/bash
              set -euo pipefail
              export AWS_DEFAULT_REGION=${AWS::Region}
              instance=$(cloud-init query instance_id) status=FAILURE
              # A stack that is already complete refuses the signal.
              trap 'aws cloudformation signal-resource --stack-name ${AWS::StackName} --logical-resource-id Servers \
                --unique-id "$instance" --status "$status" || true' EXIT
              arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
              aws s3 cp "s3://${Bucket}/${Prefix}muster_${Version}_linux_$arch.rpm" /root/muster.rpm
              # The SSM agent holds rpm's lock while it updates itself.
              tries=0
              until rpm --install /root/muster.rpm; do
                ((++tries < 60)) || exit 1
                sleep 5
              done
              fetch() {
                install -m 0640 -g muster /dev/null "$2"
                aws secretsmanager get-secret-value --secret-id "$1" --query SecretString --output text >"$2"
              }
              cat >/etc/muster.d/stack.hcl <<'EOF'
              server = true
              bootstrap_expect = ${ServerCount}
              ui = true
              advertise_from = "ec2"
              retry_join = ["provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}"]
              backup {
                target = "s3://${Backups}/muster"
                s3_region = "${AWS::Region}"
                restore_when_empty = true
              }
              EOF
              key='${KeyArn}' secret='${SecretArn}'
              if [ -n "$key" ]; then
                fetch "$key" /etc/muster.d/gossip.key
                echo 'encrypt_file = "/etc/muster.d/gossip.key"' >>/etc/muster.d/stack.hcl
              fi
              if [ -n "$secret" ]; then
                fetch "$secret" /etc/muster.d/cluster.secret
                cat >>/etc/muster.d/stack.hcl <<'EOF'
              cluster_secret_file = "/etc/muster.d/cluster.secret"
              acl {
                auth_method {
                  name = "ec2"
                  type = "aws-iam"
                  config { BoundIAMPrincipalARNs = ["${InstanceRole.Arn}"] }
                  binding_rule { bind_type = "join", bind_name = "${!session_name}" }
                }
              }
              ${Relaxed}
              EOF
              fi
              systemctl enable --now muster
              agent wait -timeout=10m
              status=SUCCESS
            - Relaxed: !FindInMap [Stages, !Ref Security, Relaxed]
              KeyArn: !If [ServersHaveKey, !Ref GossipKey, ""]
              SecretArn: !If [ServersHaveSecret, !Ref ClusterSecretArn, ""]

  # There is no UpdatePolicy: a server's data is on its instance, so replace instances one at a time.
  Servers:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal: {Count: !Ref ServerCount, Timeout: PT30M}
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
          Fn::Base64: !Sub
            - |
              #!/bin/bash
              set -euo pipefail
              export AWS_DEFAULT_REGION=${AWS::Region}
              instance=$(cloud-init query instance_id) status=FAILURE
              # A stack that is already complete refuses the signal.
              trap 'aws cloudformation signal-resource --stack-name ${AWS::StackName} --logical-resource-id LinuxClients \
                --unique-id "$instance" --status "$status" || true' EXIT
              arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
              aws s3 cp "s3://${Bucket}/${Prefix}muster_${Version}_linux_$arch.rpm" /root/muster.rpm
              # The SSM agent holds rpm's lock while it updates itself.
              tries=0
              until rpm --install /root/muster.rpm; do
                ((++tries < 60)) || exit 1
                sleep 5
              done
              fetch() {
                install -m 0640 -g muster /dev/null "$2"
                aws secretsmanager get-secret-value --secret-id "$1" --query SecretString --output text >"$2"
              }
              cat >/etc/muster.d/stack.hcl <<'EOF'
              advertise_from = "ec2"
              retry_join = ["provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}"]
              EOF
              key='${KeyArn}'
              if [ -n "$key" ]; then
                fetch "$key" /etc/muster.d/gossip.key
                echo 'encrypt_file = "/etc/muster.d/gossip.key"' >>/etc/muster.d/stack.hcl
              else
                cat >>/etc/muster.d/stack.hcl <<EOF
              node_name = "$instance"
              auto_config { enabled = true, auth_method = "ec2", ca_pin = ["${Pins}"] }
              EOF
              fi
              systemctl enable --now muster
              agent wait -timeout=10m
              status=SUCCESS
            - Pins: !Join ['", "', !Split [",", !Ref ClusterPin]]
              KeyArn: !If [ClientsHaveKey, !Ref GossipKey, ""]

  LinuxClients:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal: {Count: !Ref LinuxClientCount, Timeout: PT30M}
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
          Fn::Base64: !Sub
            - |
              <powershell>
              $ErrorActionPreference = 'Stop'
              $dir = 'C:\Program Files\Muster'
              $instance = Get-EC2InstanceMetadata -Category InstanceId
              $status = 'FAILURE'
              function Invoke-Agent {
                & "$dir\agent.exe" @args
                if ($LASTEXITCODE) { throw "agent $args failed" }
              }
              try {
                New-Item -ItemType Directory -Force "$dir\config" | Out-Null
                Read-S3Object -Region ${AWS::Region} -BucketName '${Bucket}' -Key '${Prefix}muster_${Version}_windows_amd64.zip' -File "$dir\muster.zip"
                Expand-Archive "$dir\muster.zip" $dir -Force
                icacls "$dir\config" /inheritance:r /grant '*S-1-5-18:(OI)(CI)F' '*S-1-5-32-544:(OI)(CI)F'
                Set-Content "$dir\config\stack.hcl" @'
              data_dir = "C:/ProgramData/Muster/data"
              advertise_from = "ec2"
              retry_join = ["provider=aws region=${AWS::Region} tag_key=muster-servers tag_value=${AWS::StackName}"]
              '@
                if ('${KeyArn}') {
                  Set-Content "$dir\config\gossip.key" (Get-SECSecretValue -Region ${AWS::Region} -SecretId '${KeyArn}').SecretString
                  Add-Content "$dir\config\stack.hcl" 'encrypt_file = "C:/Program Files/Muster/config/gossip.key"'
                } else {
                  Add-Content "$dir\config\stack.hcl" @"
              node_name = "$instance"
              auto_config { enabled = true, auth_method = "ec2", ca_pin = ["${Pins}"] }
              "@
                }
                foreach ($protocol in 'TCP', 'UDP') {
                  New-NetFirewallRule -DisplayName 'Muster gossip' -Direction Inbound -Action Allow -Protocol $protocol -LocalPort 8301
                }
                Invoke-Agent service install "-config-dir=$dir\config"
                Invoke-Agent service start
                Invoke-Agent wait '-timeout=10m'
                $status = 'SUCCESS'
              } finally {
                # A stack that is already complete refuses the signal.
                try {
                  Send-CFNResourceSignal -Region ${AWS::Region} -StackName '${AWS::StackName}' -LogicalResourceId WindowsClients -UniqueId $instance -Status $status
                } catch { Write-Warning $_ }
              }
              </powershell>
            - Pins: !Join ['", "', !Split [",", !Ref ClusterPin]]
              KeyArn: !If [ClientsHaveKey, !Ref GossipKey, ""]

  WindowsClients:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal: {Count: !Ref WindowsClientCount, Timeout: PT30M}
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
    Condition: ServersHaveKey
    Description: The secret that holds the gossip key, which further clients need only while the stack is open.
    Value: !Ref GossipKey
  BackupTarget:
    Description: Where the servers keep their archives.
    Value: !Sub s3://${Backups}/muster
  MemberSecurityGroupId:
    Description: The security group to give to further clients.
    Value: !GetAtt MemberSecurityGroup.GroupId
  ClientProfileArn:
    Description: The instance profile whose instances may join, each under its ID as node_name.
    Value: !GetAtt InstanceProfile.Arn
