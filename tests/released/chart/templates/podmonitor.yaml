{{- if .Values.podMonitor.enabled }}
{{- $name := printf "%s-metrics" (include "ccm.name" .) }}
# A PodMonitor takes its token only from a Secret, so it gets an account that can read nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    kubernetes.io/service-account.name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ccm.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ccm.labels" . | fromYaml | mergeOverwrite (deepCopy .Values.podMonitor.labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      interval: {{ .Values.podMonitor.interval | quote }}
      authorization:
        credentials: {name: {{ $name }}, key: token}
      # The certificate is self-signed.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
