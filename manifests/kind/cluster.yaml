# A kind cluster whose nodes wait for a cloud controller manager. hack/kind.sh uses it.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    apiVersion: kubeadm.k8s.io/v1beta3
    nodeRegistration:
      kubeletExtraArgs:
        cloud-provider: external
  - |
    kind: JoinConfiguration
    apiVersion: kubeadm.k8s.io/v1beta3
    nodeRegistration:
      kubeletExtraArgs:
        cloud-provider: external
nodes:
  - role: control-plane
  - role: worker
  - role: worker
