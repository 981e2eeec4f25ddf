AWSTemplateFormatVersion: "2010-09-09"
Description: Muster on ECS. Servers run on an Auto Scaling group's on-demand base, and a client on each Spot instance above it.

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
  Repository:
    Type: String
    Default: muster
    Description: The ECR repository, in this account and region, that holds the image.
  ImageTag:
    Type: String
    Default: 0.2.0
  InstanceCount:
    Type: Number
    Default: 3
    MinValue: 3
    Description: All instances; at least ServerCount. Those beyond ServerCount are Spot.
  InstanceType:
    Type: String
    Default: t3.small
  OtherInstanceType:
    Type: String
    Default: t3a.small
    Description: A second type, of the same architecture, for when the first is short.
  ImageId:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/ecs/optimized-ami/amazon-linux-2023/recommended/image_id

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
      - Assert: !Not [!Equals [!Ref ImageTag, 0.1.0]]
        AssertDescription: Release 0.1.0 cannot read the config that this template writes. Set ImageTag to a later one.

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

  Cluster:
    Type: AWS::ECS::Cluster

  # Kept, so that a stack that rolled back can still say why.
  Logs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      RetentionInDays: 30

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
                Action:
                  - ecs:RegisterContainerInstance
                  - ecs:DeregisterContainerInstance
                  - ecs:SubmitAttachmentStateChanges
                  - ecs:SubmitContainerStateChange
                  - ecs:SubmitTaskStateChange
                Resource: !GetAtt Cluster.Arn
              # The last is how an instance drains itself when Spot gives notice.
              - Effect: Allow
                Action: ["ecs:Poll", "ecs:StartTelemetrySession", "ecs:UpdateContainerInstancesState"]
                Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:container-instance/${Cluster}/*
              - Effect: Allow
                Action: ecs:DiscoverPollEndpoint
                Resource: "*"

  InstanceProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref InstanceRole]

  ServerExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      Policies:
        - PolicyName: muster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - !If
                - ServersHaveKey
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref GossipKey}
                - !Ref AWS::NoValue
              - !If
                - ServersHaveSecret
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref ClusterSecretArn}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
                Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/${Repository}
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"

  ServerTaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      Policies:
        - PolicyName: muster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ecs:ListTasks", "ecs:DescribeTasks", "ecs:DescribeContainerInstances"]
                Resource: "*"
                Condition:
                  ArnEquals: {"ecs:cluster": !GetAtt Cluster.Arn}
              - Effect: Allow
                Action: ec2:DescribeInstances
                Resource: "*"
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Backups.Arn
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
                Resource: !Sub ${Backups.Arn}/muster/*

  # These two are the clients'. The task role is their proof.
  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      Policies:
        - PolicyName: muster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - !If
                - ClientsHaveKey
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref GossipKey}
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
                Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/${Repository}
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"

  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ecs-tasks.amazonaws.com}}
      Policies:
        - PolicyName: muster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ecs:ListTasks", "ecs:DescribeTasks", "ecs:DescribeContainerInstances"]
                Resource: "*"
                Condition:
                  ArnEquals: {"ecs:cluster": !GetAtt Cluster.Arn}
              - Effect: Allow
                Action: ec2:DescribeInstances
                Resource: "*"

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref ImageId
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
            install -d -o 65532 -g 65532 -m 0750 /var/lib/muster
            token=$(curl -fsS --retry 5 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' http://169.254.169.254/latest/api/token)
            lifecycle=$(curl -fsS --retry 5 -H "X-aws-ec2-metadata-token: $token" http://169.254.169.254/latest/meta-data/instance-life-cycle)
            cat >>/etc/ecs/ecs.config <<EOF
            ECS_CLUSTER=${Cluster}
            ECS_ENABLE_SPOT_INSTANCE_DRAINING=true
            ECS_ENABLE_TASK_IAM_ROLE_NETWORK_HOST=true
            ECS_INSTANCE_ATTRIBUTES={"muster.lifecycle":"$lifecycle"}
            EOF

  # There is no UpdatePolicy: a server's data is on its instance, so replace instances one at a time.
  Instances:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      VPCZoneIdentifier: !Ref SubnetIds
      MinSize: !Ref ServerCount
      MaxSize: !Ref InstanceCount
      DesiredCapacity: !Ref InstanceCount
      MixedInstancesPolicy:
        InstancesDistribution:
          OnDemandBaseCapacity: !Ref ServerCount
          OnDemandPercentageAboveBaseCapacity: 0
          SpotAllocationStrategy: price-capacity-optimized
        LaunchTemplate:
          LaunchTemplateSpecification:
            LaunchTemplateId: !Ref LaunchTemplate
            Version: !GetAtt LaunchTemplate.LatestVersionNumber
          Overrides:
            - InstanceType: !Ref InstanceType
            - InstanceType: !Ref OtherInstanceType
      Tags:
        - {Key: Name, Value: !Ref "AWS::StackName", PropagateAtLaunch: true}

  ServerTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Sub ${AWS::StackName}-server
      RequiresCompatibilities: [EC2]
      # The host's network needs no port mappings, and ECS refuses one port mapped for both TCP and UDP.
      NetworkMode: host
      TaskRoleArn: !GetAtt ServerTaskRole.Arn
      ExecutionRoleArn: !GetAtt ServerExecutionRole.Arn
      Volumes:
        - Name: data
          Host: {SourcePath: /var/lib/muster}
      ContainerDefinitions:
        - Name: agent
          Image: !Sub ${AWS::AccountId}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}/${Repository}:${ImageTag}
          Essential: true
          MemoryReservation: 256
          User: "65532:65532"
          # No shell reads this list, so the join string takes no quotes of its own.
          Command:
            - agent
            - -server
            - !Sub -bootstrap-expect=${ServerCount}
            - -ui
            - -data-dir=/var/lib/muster
            - -advertise-from=ec2
            - !Sub -retry-join=provider=aws service=ecs region=${AWS::Region} ecs_cluster=${Cluster} ecs_family=${AWS::StackName}-server
          Environment:
            - Name: CONSUL_LOCAL_CONFIG
              Value: !Sub
                - |
                  backup {
                    target = "s3://${Backups}/muster"
                    s3_region = "${AWS::Region}"
                    restore_when_empty = true
                  }
                  ${Access}
                - Access: !If
                    - ServersHaveSecret
                    - !Sub
                      - |
                        acl {
                          auth_method {
                            name = "ecs"
                            type = "aws-iam"
                            config { BoundIAMPrincipalARNs = ["${TaskRole.Arn}"] }
                            binding_rule { bind_type = "join", bind_name = "*" }
                          }
                        }
                        ${Relaxed}
                      - Relaxed: !FindInMap [Stages, !Ref Security, Relaxed]
                    - ""
          Secrets:
            - !If [ServersHaveKey, {Name: MUSTER_ENCRYPT, ValueFrom: !Ref GossipKey}, !Ref "AWS::NoValue"]
            - !If [ServersHaveSecret, {Name: MUSTER_CLUSTER_SECRET, ValueFrom: !Ref ClusterSecretArn}, !Ref "AWS::NoValue"]
          MountPoints:
            - {SourceVolume: data, ContainerPath: /var/lib/muster}
          Ulimits:
            - {Name: nofile, SoftLimit: 65536, HardLimit: 65536}
          # A deployment stops the next server only when this one has joined. Discovery ignores
          # health, and the first servers have ten minutes to meet before ECS restarts them.
          HealthCheck:
            Command: [CMD, /bin/agent, wait, -timeout=5s]
            StartPeriod: 300
            Interval: 30
            Retries: 10
            Timeout: 10
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: server

  Servers:
    Type: AWS::ECS::Service
    DependsOn: [Instances, GossipTcpIngress, GossipUdpIngress, ServerRpcIngress]
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref ServerTask
      LaunchType: EC2
      DesiredCount: !Ref ServerCount
      # Stop one, and start its successor on the same data. 66% rounds up to 2 of 3, and 4 of 5.
      DeploymentConfiguration: {MinimumHealthyPercent: 66, MaximumPercent: 100}
      AvailabilityZoneRebalancing: DISABLED
      PlacementConstraints:
        - Type: distinctInstance
        - {Type: memberOf, Expression: "attribute:muster.lifecycle == on-demand"}
      PlacementStrategies:
        - {Type: spread, Field: "attribute:ecs.availability-zone"}

  ClientTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Sub ${AWS::StackName}-client
      RequiresCompatibilities: [EC2]
      NetworkMode: host
      TaskRoleArn: !GetAtt TaskRole.Arn
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      Volumes:
        - Name: data
          Host: {SourcePath: /var/lib/muster}
      ContainerDefinitions:
        - Name: agent
          Image: !Sub ${AWS::AccountId}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}/${Repository}:${ImageTag}
          Essential: true
          MemoryReservation: 64
          User: "65532:65532"
          # No shell reads this list, so the join string takes no quotes of its own.
          Command:
            - agent
            - -data-dir=/var/lib/muster
            - -advertise-from=ec2
            - !Sub -retry-join=provider=aws service=ecs region=${AWS::Region} ecs_cluster=${Cluster} ecs_family=${AWS::StackName}-server
          Environment:
            # The proof is then for this region's STS, which a VPC endpoint can serve.
            - {Name: AWS_REGION, Value: !Ref "AWS::Region"}
            - !If
              - ClientsHaveKey
              - !Ref AWS::NoValue
              - Name: CONSUL_LOCAL_CONFIG
                Value: !Sub
                  - 'auto_config { enabled = true, auth_method = "ecs", ca_pin = ["${Pins}"] }'
                  - Pins: !Join ['", "', !Split [",", !Ref ClusterPin]]
          Secrets: !If [ClientsHaveKey, [{Name: MUSTER_ENCRYPT, ValueFrom: !Ref GossipKey}], !Ref "AWS::NoValue"]
          MountPoints:
            - {SourceVolume: data, ContainerPath: /var/lib/muster}
          Ulimits:
            - {Name: nofile, SoftLimit: 65536, HardLimit: 65536}
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: client

  Clients:
    Type: AWS::ECS::Service
    DependsOn: Instances
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref ClientTask
      LaunchType: EC2
      SchedulingStrategy: DAEMON
      PlacementConstraints:
        - {Type: memberOf, Expression: "attribute:muster.lifecycle == spot"}

Outputs:
  RetryJoin:
    Description: The retry_join entry for further clients.
    Value: !Sub provider=aws service=ecs region=${AWS::Region} ecs_cluster=${Cluster} ecs_family=${AWS::StackName}-server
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
  ClientRoleArn:
    Description: The task role whose tasks may join.
    Value: !GetAtt TaskRole.Arn
  ClusterName:
    Value: !Ref Cluster
