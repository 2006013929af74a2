{{- if (.Values.dashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" (include "ccm.name" .) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ccm.labels" . | fromYaml | mergeOverwrite (deepCopy (.Values.dashboard.labels | default (dict "grafana_dashboard" "1"))) | toYaml | nindent 4 }}
data:
  ccm-rs.json: |
    {{- .Files.Get "dashboards/ccm-rs.json" | nindent 4 }}
{{- end }}
