{{- if .Values.rbac.create }}
{{- $role := .Values.clusterRoleName | default (include "ccm.name" .) }}
{{- $metadata := include "ccm.metadata" (dict "root" . "name" $role "isClusterScoped" true) }}
# Events and Leases are in three fixed namespaces. Roles there would be narrower, but Kustomize's
# `namespace:` would move them all into one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $metadata }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # doctor and explain list the Events, to show the controller's Warnings.
  - {apiGroups: [""], resources: [events], verbs: [create, patch, list]}
  # The kubelets' heartbeats, and the leader's Lease.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Values.leaseName | quote }}]
    verbs: [list, watch, update]
  # To check who is asking for metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if .Values.loadBalancers.enabled }}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.diagnosis.enabled }}
  # For doctor and explain.
  - {apiGroups: [""], resources: [pods, services], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "ccm.serviceAccountName" . | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
