# kubectl apply -n NAMESPACE -f cluster/rayjob.yaml, where the KubeRay operator is installed.
# It needs KubeRay 1.5.1 or later. See docs/clusters.md, and change the values in capitals first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tokenloom
spec:
  entrypoint: tokenloom run jobs/fineweb.yaml -o s3://BUCKET/fineweb
  backoffLimit: 2   # A rerun resumes.
  shutdownAfterJobFinishes: true
  # The pod that submits the job runs the image too, and KubeRay's default one has no pull secret.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      imagePullSecrets: [{name: PULL_SECRET}]
      containers:
        - name: submitter
          image: REGISTRY/tokenloom
          resources:
            requests: {cpu: 500m, memory: 200Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 120}
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}   # It runs the driver, and no tasks.
      template:
        metadata:
          labels: {app: tokenloom}
        spec:
          imagePullSecrets: [{name: PULL_SECRET}]
          containers:
            - name: head
              image: REGISTRY/tokenloom
              envFrom: [{secretRef: {name: SECRET_WITH_THE_STORE_KEYS}}]
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {}
        template:
          metadata:
            labels: {app: tokenloom}
          spec:
            imagePullSecrets: [{name: PULL_SECRET}]
            containers:
              - name: worker
                image: REGISTRY/tokenloom
                envFrom: [{secretRef: {name: SECRET_WITH_THE_STORE_KEYS}}]
                resources:
                  requests: {cpu: "16", memory: 32Gi}
                  limits: {cpu: "16", memory: 32Gi}
---
# Only this namespace and the operator may reach Ray's ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenloom
spec:
  podSelector:
    matchLabels: {app: tokenloom}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
