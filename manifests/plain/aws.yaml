# Rendered from the Helm chart by hack/render-manifests.sh.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "ccm-rs"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ccm-rs
    app.kubernetes.io/name: cloud-controller-manager
    app.kubernetes.io/version: 0.1.0
---
# Events and Leases are in three fixed namespaces. Roles there would be narrower, but Kustomize's
# `namespace:` would move them all into one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "ccm-rs"
  labels:
    app.kubernetes.io/instance: ccm-rs
    app.kubernetes.io/name: cloud-controller-manager
    app.kubernetes.io/version: 0.1.0
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # doctor and explain list the Events, to show the controller's Warnings.
  - {apiGroups: [""], resources: [events], verbs: [create, patch, list]}
  # The kubelets' heartbeats, and the leader's Lease.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cloud-controller-manager"]
    verbs: [list, watch, update]
  # To check who is asking for metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "ccm-rs"
  labels:
    app.kubernetes.io/instance: ccm-rs
    app.kubernetes.io/name: cloud-controller-manager
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "ccm-rs"}
subjects:
  - {kind: ServiceAccount, name: "ccm-rs", namespace: "kube-system"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "ccm-rs"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: ccm-rs
    app.kubernetes.io/name: cloud-controller-manager
    app.kubernetes.io/version: 0.1.0
spec:
  updateStrategy:
    # A dead node's pod counts against this. Half lets the rest update for as long as most nodes live.
    rollingUpdate: {maxUnavailable: 50%}
  selector:
    matchLabels:
      app.kubernetes.io/name: cloud-controller-manager
      app.kubernetes.io/instance: "ccm-rs"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ccm-rs
        app.kubernetes.io/name: cloud-controller-manager
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "ccm-rs"
      priorityClassName: "system-node-critical"
      # The pod network and cluster DNS both wait for this pod.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            # Distributions differ in the label's name and in its value.
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
              - matchExpressions:
                  - {key: node-role.kubernetes.io/master, operator: Exists}
              - matchExpressions:
                  - {key: node-role.kubernetes.io/controlplane, operator: Exists}
      tolerations:
        - operator: Exists
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cloud-controller-manager
          image: "localhost/ccm-rs:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --cloud-provider=aws
            - --controllers=cloud-node,cloud-node-lifecycle
            - --leader-elect-resource-name=cloud-controller-manager
            - --bind-address=127.0.0.1
            - --secure-port=10258
            - --v=2
            - "--api-server-fallbacks=https://127.0.0.1:6443"
          ports:
            # On the host's network this also keeps two replicas off one node.
            - {name: https, containerPort: 10258}
          # The probes name their host, since the pod has no IP until its node is initialized.
          startupProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /livez}
            failureThreshold: 60
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /livez}
            failureThreshold: 6
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
