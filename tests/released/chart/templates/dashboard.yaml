{{- if (.Values.dashboard).enabled }}
{{- $labels := .Values.dashboard.labels | default (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
{{ include "ccm.metadata" (dict "root" . "name" (printf "%s-dashboard" (include "ccm.name" .)) "labels" $labels) }}
data:
  ccm-rs.json: |
    {{- .Files.Get "dashboards/ccm-rs.json" | nindent 4 }}
{{- end }}
