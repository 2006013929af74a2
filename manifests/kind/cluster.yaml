# A kind cluster whose nodes wait for a cloud controller manager. hack/kind.sh uses it.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
# The patches name no version of kubeadm's API, since kind drops those that name another than it uses.
kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    nodeRegistration:
      kubeletExtraArgs:
        cloud-provider: external
  - |
    kind: JoinConfiguration
    nodeRegistration:
      kubeletExtraArgs:
        cloud-provider: external
nodes:
  - role: control-plane
  - role: worker
  - role: worker
