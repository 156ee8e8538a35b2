# shared: a Deployment that many workloads call.
# sidecar: no objects, only the templates dreamd.sidecar, dreamd.volumes and dreamd.podLabels for your own pod.
shape: shared

image:
  repository: dreamd  # where you pushed the image
  tag: ""  # the chart's version if empty

# A Secret of yours. Its keys: `store`, the postgresql:// URL; `model-key`, the summariser's key, if it needs one;
# and in the shared shape `tenants`, with a line "TENANT TOKEN" for each token.
secret: dreamd

# Variables by name, such as DREAMD_MODEL, OPENAI_BASE_URL or DREAMD_ANTHROPIC_UPSTREAM. An upstream starts the proxy.
settings: {}
# A ConfigMap of yours with more of them. It need not exist, and `settings` win over it.
configMap: ""

ports: {grpc: 50051, proxy: 8787, ops: 9464}

# PEM authorities that PostgreSQL, the summariser and the upstreams may be signed by, beside the public ones.
# Name a ConfigMap or a Secret.
privateCA: {configMap: "", secret: "", key: ca.crt}

# No CPU limit: throttling would stall appends whenever a checkpoint is being built.
resources:
  requests: {cpu: 100m, memory: 448Mi}
  limits: {memory: 1Gi}

securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

# Added as they are: for variables from other Secrets, and for settings that name a file.
env: []
volumes: []
volumeMounts: []

sidecar:
  # A volume of your pod on which to keep a SQLite store, in place of PostgreSQL. The pod needs an fsGroup.
  sqliteVolume: ""

shared:
  replicas: 2
  # A kubernetes.io/tls Secret, which turns TLS on for gRPC and the proxy.
  tlsSecret: ""
  # The network policy's peers. An empty list lets nobody in.
  callers:
    - podSelector: {}  # every pod of this namespace
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # How long a pod goes on serving after it has left the Service, so that proxied calls can end.
  drainSeconds: 60
  podAnnotations: {}
  # More fields of the pod's spec, such as imagePullSecrets, nodeSelector or tolerations.
  podSpec: {}
