AWSTemplateFormatVersion: "2010-09-09"
Description: Muster on ECS. Servers run on an Auto Scaling group's on-demand base, and a client on each Spot instance above it.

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
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref GossipKey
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
          Secrets:
            - {Name: MUSTER_ENCRYPT, ValueFrom: !Ref GossipKey}
          MountPoints:
            - {SourceVolume: data, ContainerPath: /var/lib/muster}
          PortMappings:
            - {ContainerPort: 8300, Protocol: tcp}
            - {ContainerPort: 8301, Protocol: tcp}
            - {ContainerPort: 8301, Protocol: udp}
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
          Secrets:
            - {Name: MUSTER_ENCRYPT, ValueFrom: !Ref GossipKey}
          MountPoints:
            - {SourceVolume: data, ContainerPath: /var/lib/muster}
          PortMappings:
            - {ContainerPort: 8301, Protocol: tcp}
            - {ContainerPort: 8301, Protocol: udp}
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
    Description: The secret that holds the gossip key.
    Value: !Ref GossipKey
  MemberSecurityGroupId:
    Description: The security group to give to further clients.
    Value: !GetAtt MemberSecurityGroup.GroupId
  ClusterName:
    Value: !Ref Cluster
