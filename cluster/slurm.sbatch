#!/usr/bin/env bash
# Runs a tokenloom job on a Slurm allocation, with a Ray cluster that lasts as long as the job:
#
#   sbatch --nodes=8 --cpus-per-task=64 cluster/slurm.sbatch job.yaml -o /shared/out
#
# The arguments are those of `tokenloom run`. Submit it with tokenloom's environment active, from a
# folder that every node mounts. After a requeue the same command runs again, which resumes.
#
# Ray runs in job steps, which Slurm ends with the job. Nothing here calls `ray stop` or `ray
# symmetric-run`, since those would end other jobs' Ray on a shared node.
#
#SBATCH --job-name=tokenloom
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# A requeued job would start over with this flag, and could replace what it had just finished.
for argument in "$@"; do
  if [ "$argument" = --overwrite ]; then
    echo "slurm.sbatch: leave out --overwrite, and delete the old output first." >&2
    exit 2
  fi
done

# Whoever can reach Ray can run code as you, so it takes a token that only this job's processes have.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
# At SIGTERM, Ray would otherwise hold the nodes for half a minute.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

# This script runs on the first node. Other jobs may be there too, so no port is Ray's default.
host=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
read -r head_ip port client_port < <(python - "$host" <<'PYTHON'
import contextlib, itertools, random, socket, sys

def free_ports():
    # They are below the ports that the kernel hands out, one of which srun could get before Ray listens.
    for port in random.sample(range(20000, 32768), 1000):
        with contextlib.suppress(OSError), socket.create_server(("", port)):
            yield port

port, client_port = itertools.islice(free_ports(), 2)
print(socket.gethostbyname(sys.argv[1]), port, client_port)
PYTHON
)
# Ray's sockets live here, and their paths must be short.
export TOKENLOOM_RAY_FOLDER=/tmp/ray-$UID-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
export TOKENLOOM_RAY_HEAD=$head_ip:$port TOKENLOOM_RAY_CLIENT_PORT=$client_port

# One task on each node. The first starts the head, and the others wait until it listens.
# Without --cpus-per-task, as after a plain --exclusive, a task has all of the job's CPUs on its node.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
  --cpu-bind=none --no-kill --wait=0 bash -c '
  ip=${TOKENLOOM_RAY_HEAD%:*} port=${TOKENLOOM_RAY_HEAD#*:}
  if [ "$SLURM_NODEID" = 0 ]; then
    role=(--head --node-ip-address="$ip" --port="$port" --include-dashboard=false
          --ray-client-server-port="$TOKENLOOM_RAY_CLIENT_PORT" --temp-dir="$TOKENLOOM_RAY_FOLDER")
  else
    until (: < "/dev/tcp/$ip/$port") 2>/dev/null; do sleep 1; done
    role=(--address="$TOKENLOOM_RAY_HEAD")
  fi
  trap "rm -rf $TOKENLOOM_RAY_FOLDER" EXIT
  # Ray would count the whole node. Only documents on their way to and from GPUs fill its object store.
  store=$(((1 + ${SLURM_GPUS_ON_NODE:-0}) * 1000000000))
  ray start --block "${role[@]}" --num-cpus="$SLURM_CPUS_ON_NODE" --object-store-memory="$store" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 >/dev/null
' &
step=$!

until timeout 60 ray health-check --address="$TOKENLOOM_RAY_HEAD" 2>/dev/null; do
  if ! kill -0 "$step" || ((SECONDS > 600)); then
    echo "slurm.sbatch: Ray did not start." >&2
    exit 1
  fi
  sleep 1
done
tokenloom run "$@" --address "$TOKENLOOM_RAY_HEAD"
