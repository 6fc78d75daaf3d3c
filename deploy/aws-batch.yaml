AWSTemplateFormatVersion: "2010-09-09"
Description: AWS Batch for bovwdist. Jobs may read one prefix of images, and read and write one prefix of stores.

Parameters:
  Image:
    Type: String
    Description: The image built from deploy/Dockerfile
  ImageRepositoryArn:
    Type: String
    Description: The ECR repository that holds it
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Private subnets that reach S3, ECR, ECS, CloudWatch Logs and Secrets Manager
  ImagesBucket:
    Type: String
  ImagesPrefix:
    Type: String
    Default: images
  StoreBucket:
    Type: String
  StorePrefix:
    Type: String
    Default: stores
  MaxCpus:
    Type: Number
    Default: 256

Resources:
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: bovwdist nodes, which only one another may reach
      VpcId: !Ref Vpc
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !Ref Nodes
      SourceSecurityGroupId: !Ref Nodes
      IpProtocol: tcp
      FromPort: 1024
      ToPort: 65535

  ClusterSecret:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: What the nodes of a job derive their mutual TLS from
      GenerateSecretString: { PasswordLength: 64, ExcludePunctuation: true }
  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  JobRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      Policies:
        - PolicyName: buckets
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Not limited by prefix: without this right, S3 answers 403 and not 404 for a missing object.
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${ImagesBucket}
                  - !Sub arn:${AWS::Partition}:s3:::${StoreBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${ImagesBucket}/${ImagesPrefix}/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub arn:${AWS::Partition}:s3:::${StoreBucket}/${StorePrefix}/*
  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      Policies:
        - PolicyName: start
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: "ecr:GetAuthorizationToken", Resource: "*" } # it takes no resource
              - Effect: Allow
                Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
                Resource: !Ref ImageRepositoryArn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref ClusterSecret
  InstanceRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ec2.amazonaws.com } }
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonEC2ContainerServiceforEC2Role
  InstanceProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref InstanceRole]

  # A run resumes, so one node can be a Spot instance. Batch does not allow that for several.
  Spot:
    Type: AWS::Batch::ComputeEnvironment
    Properties:
      Type: MANAGED
      ComputeResources:
        Type: SPOT
        AllocationStrategy: SPOT_PRICE_CAPACITY_OPTIMIZED
        MinvCpus: 0
        MaxvCpus: !Ref MaxCpus
        InstanceTypes: [m6i, m6a]
        InstanceRole: !GetAtt InstanceProfile.Arn
        SecurityGroupIds: [!Ref Nodes]
        Subnets: !Ref Subnets
  OnDemand:
    Type: AWS::Batch::ComputeEnvironment
    Properties:
      Type: MANAGED
      ComputeResources:
        Type: EC2
        AllocationStrategy: BEST_FIT_PROGRESSIVE
        MinvCpus: 0
        MaxvCpus: !Ref MaxCpus
        InstanceTypes: [m6i]
        InstanceRole: !GetAtt InstanceProfile.Arn
        SecurityGroupIds: [!Ref Nodes]
        Subnets: !Ref Subnets
  OneNodeQueue:
    Type: AWS::Batch::JobQueue
    Properties:
      Priority: 1
      ComputeEnvironmentOrder: [{ Order: 1, ComputeEnvironment: !Ref Spot }]
  ManyNodesQueue:
    Type: AWS::Batch::JobQueue
    Properties:
      Priority: 1
      ComputeEnvironmentOrder: [{ Order: 1, ComputeEnvironment: !Ref OnDemand }]

  OneNodeJob:
    Type: AWS::Batch::JobDefinition
    Properties:
      Type: container
      ContainerProperties:
        Image: !Ref Image
        JobRoleArn: !GetAtt JobRole.Arn
        ExecutionRoleArn: !GetAtt ExecutionRole.Arn
        ResourceRequirements: [{ Type: VCPU, Value: "8" }, { Type: MEMORY, Value: "18432" }]
        LinuxParameters: { InitProcessEnabled: true }
        LogConfiguration: { LogDriver: awslogs, Options: { awslogs-group: !Ref Logs } }
  ManyNodesJob:
    Type: AWS::Batch::JobDefinition
    Properties:
      Type: multinode
      NodeProperties:
        MainNode: 0
        NumNodes: 2
        NodeRangeProperties:
          - TargetNodes: "0:" # open, so that a job can set its own number of nodes
            Container:
              Image: !Ref Image
              JobRoleArn: !GetAtt JobRole.Arn
              ExecutionRoleArn: !GetAtt ExecutionRole.Arn
              ResourceRequirements: [{ Type: VCPU, Value: "8" }, { Type: MEMORY, Value: "18432" }]
              LinuxParameters: { InitProcessEnabled: true }
              LogConfiguration: { LogDriver: awslogs, Options: { awslogs-group: !Ref Logs } }
              Secrets: [{ Name: BOVWDIST_CLUSTER_SECRET, ValueFrom: !Ref ClusterSecret }]

Outputs:
  OneNode:
    Value: !Sub --queue ${OneNodeQueue} --job-definition ${OneNodeJob}
  ManyNodes:
    Value: !Sub --queue ${ManyNodesQueue} --job-definition ${ManyNodesJob}
