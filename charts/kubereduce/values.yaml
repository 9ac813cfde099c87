image:
  # No image is published: build the Dockerfile, then push it to your registry or load it into your nodes.
  repository: localhost/kubereduce
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:..., which takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# As on a pod. Workers that run the operator's image look for Secrets of these names in their job's namespace.
imagePullSecrets: []

# The namespaces whose jobs this release runs. Empty means all.
watchNamespaces: []
# The service accounts that a job's podTemplate may name. "*" allows any.
allowedServiceAccounts: [default]
# Caps each job's map.workers and reduce.workers.
maxWorkersPerJob: 1000
logLevel: INFO

# One replica serves. Others stand by, and take over when it is lost.
replicaCount: 1
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
affinity: {}
# By default, replicas prefer different nodes.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
fullnameOverride: ""

crds:
  # Installs and upgrades the CRD, unless something else already manages it. Uninstalling leaves it in place.
  install: true

rbac:
  # Lets holders of the built-in view role read jobs, and holders of edit and admin run them.
  aggregate: true

networkPolicy:
  # Lets only worker pods reach the coordinator.
  enabled: false
  # NetworkPolicy peers that may also reach the metrics port. Empty means anyone.
  metricsFrom: []

serviceMonitor:
  # Needs the Prometheus Operator's CRDs.
  enabled: false
  interval: 30s
  labels: {}

# A MinIO for trying things out: one pod, no TLS, and data that goes when the pod does.
# Its bucket `data` holds sample text under books/.
minio:
  enabled: false
  image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
  rootUser: kubereduce
  # Defaults to a random password, which upgrades keep.
  rootPassword: ""
  # The Secret for a job's storage.secretName. It holds the endpoint too.
  secretName: kubereduce-minio
  # Where that Secret is put. Defaults to watchNamespaces, or else to `default`.
  secretNamespaces: []
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 2Gi}
