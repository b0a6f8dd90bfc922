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

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # It runs the driver, and no tasks.
    node_config:
      InstanceType: m7i.2xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  worker:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 32}
    node_config:
      InstanceType: m7i.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: PROFILE_THAT_MAY_USE_YOUR_BUCKET}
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
