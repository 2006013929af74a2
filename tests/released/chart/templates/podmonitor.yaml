{{- if .Values.podMonitor.enabled }}
{{- $name := printf "%s-metrics" (include "ccm.name" .) }}
# A PodMonitor takes its token only from a Secret, so it gets an account that can read nothing else.
apiVersion: v1
kind: ServiceAccount
{{ include "ccm.metadata" (dict "root" . "name" $name) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
{{ include "ccm.metadata" (dict "root" . "name" $name "annotations" (dict "kubernetes.io/service-account.name" $name)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ccm.metadata" (dict "root" . "name" $name "isClusterScoped" true) }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "ccm.metadata" (dict "root" . "name" $name "isClusterScoped" true) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "ccm.metadata" (dict "root" . "name" (include "ccm.name" .) "labels" .Values.podMonitor.labels) }}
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
