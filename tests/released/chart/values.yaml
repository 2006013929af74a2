# aws, openstack or fake. Required.
provider: ""

image:
  # What hack/image.sh builds.
  repository: localhost/ccm-rs
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# DaemonSet runs on each control-plane node. Deployment runs on any nodes, for a control plane that
# is hosted or has no kubelet.
kind: DaemonSet
# Only for a Deployment.
replicas: 2

apiServer:
  # Replaces the Service IP, which leads nowhere until kube-proxy runs.
  url: ""
  # Tried when the usual address does not answer.
  fallbacks:
    - https://127.0.0.1:6443

# Sections of cloud.conf. Values are quoted for you, and a list repeats its key.
cloudConfig:
  global: {}
  networking: {}
  metadata: {}
# The whole file instead; for the fake provider, its inventory. Use --set-file.
cloudConfigContents: ""
secret:
  # With false, an existing Secret's key cloud.conf is used. All its keys appear in /etc/config.
  create: true
  # If empty: the release's name, or cloud-config for an existing Secret.
  name: ""

enabledControllers:
  - cloud-node
  - cloud-node-lifecycle
# Also initialize nodes that registered without the uninitialized taint.
adoptNodes: false
# Let the volumes of silent, powered-off nodes move.
outOfServiceTaint: false
# In kube-system. Each controller that should lead at the same time needs its own.
leaseName: cloud-controller-manager
# On the host.
securePort: 10258
logVerbosityLevel: 2
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
hostAliases: []

# These three are the release's name, if empty.
nameOverride: ""
serviceAccountName: ""
clusterRoleName: ""
serviceAccount:
  annotations: {}

# Either one replaces a DaemonSet's choice of control-plane nodes.
nodeSelector: {}
affinity: {}
# If empty, a DaemonSet tolerates every taint. A Deployment tolerates every NoSchedule taint, and
# so still leaves a node that is down.
tolerations: []
priorityClassName: system-node-critical
dnsPolicy: Default
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# The memory covers 10,000 nodes, and the CPU all but a burst: see docs/performance.md. There is no
# limit, so that growth is never what kills its own controller.
resources:
  requests:
    cpu: 20m
    memory: 64Mi

# For the Prometheus Operator. This also serves on the node's addresses, instead of loopback only.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
