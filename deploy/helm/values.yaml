# No image is published. Build the Dockerfile, and push it where your cluster can pull it.
image:
  repository: backstep
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Authentication is always on. Without a Secret of yours, the chart makes one with a random key, and keeps it.
adminKey:
  secretName: ""
  secretKey: admin-key

# Without a Secret here, there is one pod with the embedded engine. With one, which holds the DSN, there are
# collectors, settlers, UI processes and a coordinator.
clickhouse:
  secretName: ""
  secretKey: dsn

# The config file and the policy, as YAML. Secrets go in env, for the config to name.
config: {}
policy: {}
# These are given to every process. Each flag is also a variable.
env: []
envFrom: []

standalone:
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 6Gi}
  persistence:
    size: 50Gi
    storageClass: ""

collectors:
  replicas: 2
  autoscaling: {enabled: false, maxReplicas: 10, cpuPercent: 70}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

# Each has a fixed share of the traces, so they are not autoscaled. Their number can be changed at any time.
settlers:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 4Gi}

ui:
  replicas: 2
  autoscaling: {enabled: false, maxReplicas: 6, cpuPercent: 70}
  resources:
    requests: {cpu: 200m, memory: 512Mi}
    limits: {memory: 4Gi}

coordinator:
  resources:
    requests: {cpu: 200m, memory: 512Mi}
    limits: {memory: 4Gi}

# An Ingress is made for each that has a host. TLS ends there.
ingress:
  className: ""
  # The dashboard, the REST API and OTLP over HTTP. Let the controller take bodies of 64 MiB, and more for a restore.
  http: {host: "", tlsSecretName: "", annotations: {}}
  # The gRPC API and OTLP over gRPC. Most controllers need TLS for it, and an annotation that names the protocol.
  grpc: {host: "", tlsSecretName: "", annotations: {}}

# It lets in only Backstep's own ports, from its own pods and from these peers. With none, that is any pod of the cluster.
networkPolicy:
  enabled: true
  from: []

# These need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  rules: false
  labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
