{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "ccm.metadata" (dict "root" . "name" (printf "%s-dashboard" (include "ccm.name" .)) "labels" .Values.dashboard.labels) }}
data:
  ccm-rs.json: |
    {{- .Files.Get "dashboards/ccm-rs.json" | nindent 4 }}
{{- end }}
