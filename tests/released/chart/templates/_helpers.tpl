{{- define "ccm.name" -}}
{{ .Values.nameOverride | default .Release.Name }}
{{- end }}

{{- define "ccm.serviceAccountName" -}}
{{ .Values.serviceAccountName | default (include "ccm.name" .) }}
{{- end }}

{{- define "ccm.secretName" -}}
{{ .Values.secret.name | default (ternary (include "ccm.name" .) "cloud-config" .Values.secret.create) }}
{{- end }}

{{- define "ccm.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ccm.labels" -}}
{{ include "ccm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* A value in gcfg's quoting. Helm's own would add escapes that gcfg refuses, and print large numbers with an exponent. */}}
{{- define "ccm.gcfgValue" -}}
"{{ ternary (toString .) (toJson .) (kindIs "string" .) | replace "\\" "\\\\" | replace "\"" "\\\"" | replace "\n" "\\n" }}"
{{- end }}

{{/* The file that the chart's Secret holds, or nothing. */}}
{{- define "ccm.cloudConfig" -}}
{{- if .Values.cloudConfigContents }}
{{- .Values.cloudConfigContents }}
{{- else if eq .Values.provider "fake" }}
{{- "instances: []" }}
{{- else }}
{{- range $section, $keys := .Values.cloudConfig }}
{{- if $keys }}
[{{ title $section }}]
{{- range $key, $value := $keys }}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
{{ $key }} = {{ include "ccm.gcfgValue" . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
