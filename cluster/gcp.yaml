# ray up cluster/gcp.yaml. See docs/clusters.md, and change the values in capitals first.
cluster_name: tokenloom
max_workers: 32
upscaling_speed: 4
idle_timeout_minutes: 3

# Ray makes no firewall rule. The default network admits its own machines, and none of Ray's
# ports from outside.
provider:
  type: gcp
  project_id: PROJECT
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu
docker:
  image: REGISTRY/tokenloom
  container_name: tokenloom
# These run on every node, before it pulls the image. Ray pulls over an SSH connection that may be
# older than the user's new group, hence the chown. For a public image, remove the last two.
# The nodes' service account needs roles/artifactregistry.reader, which Ray does not grant.
initialization_commands:
  - cloud-init status --wait || true
  - command -v docker || (sudo apt-get update && sudo apt-get install -y docker.io)
  - sudo usermod -aG docker $USER && sudo chown $USER /var/run/docker.sock
  - command -v gcloud || sudo snap install google-cloud-cli --classic
  - >-
    gcloud auth print-access-token |
    docker login --username oauth2accesstoken --password-stdin $(echo REGISTRY | cut -d/ -f1)

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # It runs the driver, and no tasks.
    node_config:
      machineType: n2-standard-8
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 150
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts
  worker:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 32}
    node_config:
      machineType: n2-standard-32
      disks: *disks
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]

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
