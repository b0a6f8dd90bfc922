# ray up cluster/aws.yaml. See docs/clusters.md, and change the values in capitals first.
cluster_name: tokenloom
max_workers: 32
upscaling_speed: 4
idle_timeout_minutes: 3

# Ray's security group admits the cluster's own nodes, and SSH from outside. Add no rule to it.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: REGISTRY/tokenloom
  container_name: tokenloom
# These run on every node, before it pulls the image. Ray pulls over an SSH connection that may be
# older than the user's new group, hence the chown. For a public image, remove the last two.
initialization_commands:
  - cloud-init status --wait || true
  - command -v docker || (sudo apt-get update && sudo apt-get install -y docker.io)
  - sudo usermod -aG docker $USER && sudo chown $USER /var/run/docker.sock
  - command -v aws || sudo snap install aws-cli --classic
  - >-
    aws ecr get-login-password --region us-east-1 |
    docker login --username AWS --password-stdin $(echo REGISTRY | cut -d/ -f1)

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # It runs the driver, and no tasks.
    node_config:
      InstanceType: m7i.2xlarge
      ImageId: UBUNTU_AMI   # Ubuntu 24.04 for x86 in your region. Ray's default is of 18.04.
      # The head starts the workers, so its role needs iam:PassRole for theirs, which the role
      # that Ray would make lacks. cluster/aws-head-policy.json grants it.
      IamInstanceProfile: {Name: HEAD_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  worker:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 32}
    node_config:
      InstanceType: m7i.8xlarge
      ImageId: UBUNTU_AMI
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: WORKER_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]

# Only the head's own loopback serves the dashboard: `ray dashboard` tunnels to it over SSH.
head_start_ray_commands:
  - >-
    ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

# The image has everything. Left out, these would be Ray's defaults, which install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
