{{- $role := .Values.clusterRoleName | default (include "ccm.name" .) }}
{{- $subject := dict "kind" "ServiceAccount" "name" (include "ccm.serviceAccountName" .) "namespace" .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $subject.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ccm.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "ccm.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # To check who is asking for metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "ccm.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {{ toJson $subject }}
{{- range $namespace := list "default" "kube-node-lease" "kube-system" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role | quote }}
  namespace: {{ $namespace }}
  labels:
    {{- include "ccm.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace "kube-node-lease" }}
  # The kubelets' heartbeats.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  {{- else }}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- end }}
  {{- if eq $namespace "kube-system" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $.Values.leaseName | quote }}]
    verbs: [get, list, watch, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role | quote }}
  namespace: {{ $namespace }}
  labels:
    {{- include "ccm.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role | quote }}}
subjects:
  - {{ toJson $subject }}
{{- end }}
