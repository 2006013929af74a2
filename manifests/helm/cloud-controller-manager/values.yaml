# aws, openstack or fake. Required.
provider: ""

image:
  # What hack/image.sh builds.
  repository: localhost/ccm-rs
  # The chart's appVersion, if empty.
  tag: ""
  # Such as sha256:…. The node then pulls by it, whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# DaemonSet runs on each control-plane node. Deployment runs on any nodes, for a control plane that
# is hosted or has no kubelet.
kind: DaemonSet
# Only for a Deployment.
replicas: 2
# If empty, a DaemonSet replaces half its pods at a time, and a Deployment one.
updateStrategy: {}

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
  # With false, no Secret is made or mounted. Name your own file with --cloud-config in extraArgs.
  enabled: true
  # With false, an existing Secret is used. All its keys appear in /etc/config.
  create: true
  # If empty: the release's name, or cloud-config for an existing Secret.
  name: ""
  key: cloud.conf

enabledControllers:
  - cloud-node
  - cloud-node-lifecycle
# Also initialize nodes that registered without the uninitialized taint.
adoptNodes: false
# Let the pods and volumes of silent, powered-off nodes move.
outOfServiceTaint: false
# The keys of the EC2 tags or Nova metadata to copy to labels under tags.ccm-rs/.
nodeLabelsFromTags: []
loadBalancers:
  # Also serve Services of type LoadBalancer. Stop the Go controller's `service` first.
  enabled: false
  # Let Services take the load balancers of a cluster that was lost. Switch it off again afterwards.
  adopt: false
cluster:
  # Part of the name of each load balancer. Clusters in one project each need their own.
  name: kubernetes
routes:
  # Also keep a cloud route to each node's pods. Stop the Go controller's `route` first.
  enabled: false
  # The range of all pods, or one of each IP family with a comma between.
  clusterCIDR: ""
# In kube-system. Each controller that should lead at the same time needs its own.
leaseName: cloud-controller-manager
# On the host.
securePort: 10258
logVerbosityLevel: 2
extraArgs: []
extraEnv: []
extraEnvFrom: []
extraInitContainers: []
extraVolumes: []
extraVolumeMounts: []
hostAliases: []

# These three are the release's name, if empty.
nameOverride: ""
serviceAccountName: ""
clusterRoleName: ""
serviceAccount:
  create: true
  # The same as serviceAccountName.
  name: ""
  annotations: {}
rbac:
  create: true
# On every object, and on the pods.
commonLabels: {}
commonAnnotations: {}

# Either one replaces a DaemonSet's choice of control-plane nodes. A Deployment also asks for Linux.
nodeSelector: {}
affinity: {}
topologySpreadConstraints: []
# If empty, a DaemonSet tolerates every taint. A Deployment tolerates those of new nodes and of
# control planes, and so keeps off nodes that are down or cordoned.
tolerations: []
priorityClassName: system-node-critical
dnsPolicy: Default
dnsConfig: {}
# Only their times and thresholds.
startupProbe: {}
livenessProbe: {}
readinessProbe: {}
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
  # The label matchers that select this controller's series. If empty, the job of the PodMonitor above.
  selector: ""
  # Where docs/troubleshooting.md can be read. Each alert links to a section of it.
  runbookUrl: docs/troubleshooting.md
  # How long a node may keep the uninitialized taint.
  uninitializedSeconds: 300
  # How long each alert's condition must hold.
  for:
    CloudControllerHasNoLeader: 5m
    CloudControllerManagesNoNodes: 10m
    CloudCredentialsRefused: 5m
    CloudConfigInvalid: 5m
    CloudLookupsFailing: 15m
    CloudPollFailing: 15m
    CloudCallsSlow: 15m
    CloudSettingsRefused: 5m
    KubernetesWritesFailing: 10m
    NodeStuckUninitialized: 1m
    NodeSkipped: 15m
    NodeDeletionHeld: 10m
    LoadBalancerDown: 3m
    LoadBalancerDegraded: 15m
    LoadBalancerNotServed: 10m
    LoadBalancerOrphans: 1h
    ServiceWatchFailing: 10m
    NodesWithoutRoutes: 5m
    RoutesFailing: 15m
# A Grafana dashboard, as a ConfigMap with the label that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Lets the controller's account read workloads, pods, Services and Leases, so that `doctor` also checks
# the installation when it is run in its pod with `kubectl exec`. Secrets stay unreadable.
diagnosis:
  enabled: false
