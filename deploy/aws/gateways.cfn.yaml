AWSTemplateFormatVersion: "2010-09-09"
Description: Saltgate gateways in an Auto Scaling group behind an ALB, and the queue from which the CA learns of launches

Parameters:
  Vpc: {Type: "AWS::EC2::VPC::Id"}
  VpcCidr: {Type: String, Description: The VPC's network. Only the ALB can reach a gateway from it, AllowedPattern: '[\d.]+/\d+'}
  PublicSubnets: {Type: "List<AWS::EC2::Subnet::Id>", Description: For the ALB; in two zones or more}
  PrivateSubnets: {Type: "List<AWS::EC2::Subnet::Id>", Description: For the gateways}
  Certificate: {Type: String, Description: ARN of the ACM certificate for the name that minions dial}
  Image: {Type: "AWS::EC2::Image::Id", Description: An image with cloud-init and the saltgate package}
  InstanceType: {Type: String, Default: t3.small}
  MaxGateways: {Type: Number, Default: 10, MinValue: 3}
  CaAddress: {Type: String, Description: "host:port of `saltgate ca serve`", AllowedPattern: '[\w.-]+:\d+'}
  Root: {Type: String, Description: "The output of `saltgate ca fingerprint`", AllowedPattern: "[0-9a-f]{64}"}
  CentreSecurityGroup: {Type: "AWS::EC2::SecurityGroup::Id", Description: That of the CA and NATS}
  CaRole: {Type: String, Description: Name of the IAM role of the CA's hosts}

Resources:
  BalancerSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Saltgate balancer
      VpcId: !Ref Vpc
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}]
  GatewaySecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Saltgate gateways
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 8080, ToPort: 8080, SourceSecurityGroupId: !Ref BalancerSecurityGroup}
        - {IpProtocol: tcp, FromPort: 4691, ToPort: 4691, SourceSecurityGroupId: !Ref CentreSecurityGroup, Description: Metrics}
  ToCa:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: !Ref CentreSecurityGroup, IpProtocol: tcp, FromPort: 4607, ToPort: 4607, SourceSecurityGroupId: !Ref GatewaySecurityGroup}
  ToNats:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: !Ref CentreSecurityGroup, IpProtocol: tcp, FromPort: 4222, ToPort: 4222, SourceSecurityGroupId: !Ref GatewaySecurityGroup}

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Type: application
      Subnets: !Ref PublicSubnets
      SecurityGroups: [!Ref BalancerSecurityGroup]
  Targets:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref Vpc
      Protocol: HTTP
      Port: 8080
      HealthCheckPath: /readyz
      HealthCheckIntervalSeconds: 5
      HealthCheckTimeoutSeconds: 3
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 2
      # Shims never hang up, so a longer wait drains nothing.
      TargetGroupAttributes: [{Key: deregistration_delay.timeout_seconds, Value: "30"}]
  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTPS
      Port: 443
      SslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
      Certificates: [{CertificateArn: !Ref Certificate}]
      DefaultActions: [{Type: forward, TargetGroupArn: !Ref Targets}]

  # It may do nothing. A gateway only proves to the CA that it has it.
  GatewayRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
  GatewayProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref GatewayRole]
  GatewayTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref Image
        InstanceType: !Ref InstanceType
        IamInstanceProfile: {Arn: !GetAtt GatewayProfile.Arn}
        SecurityGroupIds: [!Ref GatewaySecurityGroup]
        MetadataOptions: {HttpTokens: required}
        UserData:
          Fn::Base64: !Sub |
            #!/bin/sh -e
            cat >/etc/saltgate/gateway.yaml <<EOF
            aws: true
            root: "${Root}"
            ca-addr: ${CaAddress}
            region: ${AWS::Region}
            listen: ":8080"
            plain-http: true
            trusted-proxy: ${VpcCidr}
            metrics-listen: ":4691"
            EOF
            systemctl enable --now --no-block saltgate-gateway
  Gateways:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: [Subscription, QueuePolicy, ToCa, ToNats]
    UpdatePolicy:
      AutoScalingRollingUpdate: {MinInstancesInService: 2, MaxBatchSize: 1, PauseTime: PT3M}
    Properties:
      MinSize: "2"
      MaxSize: !Ref MaxGateways
      VPCZoneIdentifier: !Ref PrivateSubnets
      LaunchTemplate: {LaunchTemplateId: !Ref GatewayTemplate, Version: !GetAtt GatewayTemplate.LatestVersionNumber}
      TargetGroupARNs: [!Ref Targets]
      # Every gateway fails /readyz while NATS is down, and ELB here would replace them all with
      # ones that cannot join. A launch hook would time out for the same reason.
      HealthCheckType: EC2
      NotificationConfigurations:
        - TopicARN: !Ref Topic
          NotificationTypes: ["autoscaling:EC2_INSTANCE_LAUNCH", "autoscaling:EC2_INSTANCE_LAUNCH_ERROR", "autoscaling:EC2_INSTANCE_TERMINATE"]
  # It only adds: gateways are idle during an outage, and all are needed when it ends.
  Scaling:
    Type: AWS::AutoScaling::ScalingPolicy
    Properties:
      AutoScalingGroupName: !Ref Gateways
      PolicyType: TargetTrackingScaling
      TargetTrackingConfiguration:
        PredefinedMetricSpecification: {PredefinedMetricType: ASGAverageCPUUtilization}
        TargetValue: 50
        DisableScaleIn: true

  Topic:
    Type: AWS::SNS::Topic
  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties: {MessageRetentionPeriod: 1209600, SqsManagedSseEnabled: true}
  Subscription:
    Type: AWS::SNS::Subscription
    Properties: {TopicArn: !Ref Topic, Protocol: sqs, Endpoint: !GetAtt Queue.Arn}
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sns.amazonaws.com}
            Action: "sqs:SendMessage"
            Resource: !GetAtt Queue.Arn
            Condition: {ArnEquals: {"aws:SourceArn": !Ref Topic}}
  CaPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref CaRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage"], Resource: !GetAtt Queue.Arn}
          - {Effect: Allow, Action: ["autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeWarmPool", "ec2:DescribeInstances"], Resource: "*"}

Outputs:
  BalancerName:
    Description: Point the name that minions dial at this
    Value: !GetAtt Balancer.DNSName
  Topic:
    Description: Send the notifications of your minions' groups here too
    Value: !Ref Topic
  Admission:
    Description: For the CA's --admission file
    Value: !Sub '{aws: {queues: [{url: "${Queue}"}], rules: [{account: "${AWS::AccountId}", group: "${Gateways}", role: gateway, iam-role: "${GatewayRole}"}]}}'
