# From the project's root:  docker build -f cluster/Dockerfile -t REGISTRY/tokenloom .
FROM python:3.11-slim

# Ray's launcher needs ssh and rsync in the container, and KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY tokenloom /src/tokenloom
COPY jobs /src/jobs
COPY udfs /src/udfs
# Add the extra torch for neural classifiers, and mindrecord for that export: each is gigabytes.
# The last three are for the autoscaler, which calls the cloud's API from the head.
RUN pip install --no-cache-dir -c /src/constraints.txt \
    '/src[cluster,s3,gcs,crawl,language,generate,delta]' \
    boto3 google-api-python-client cryptography
COPY jobs /app/jobs
COPY udfs /app/udfs

ENV RAY_USAGE_STATS_ENABLED=0
