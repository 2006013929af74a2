# As kubeadm leaves a new cluster: no CNI, and here no kube-proxy either.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: bare
networking: {disableDefaultCNI: true, kubeProxyMode: none}
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs: {node-monitor-grace-period: 25s}
nodes:
  # It has no IP and no providerID, and the taint of RKE2's etcd nodes.
  - role: control-plane
    extraMounts: &no-cni [{hostPath: /dev/null, containerPath: /kind/no-cni}]
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        nodeRegistration:
          kubeletExtraArgs: {cloud-provider: external, node-ip: null, provider-id: null}
          taints:
            - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
            - {key: node-role.kubernetes.io/etcd, effect: NoExecute}
  - role: worker
    extraMounts: *no-cni
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          kubeletExtraArgs: {cloud-provider: external}
  # Its kubelet lacks the flag.
  - role: worker
    extraMounts: *no-cni
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          kubeletExtraArgs: {provider-id: null}
