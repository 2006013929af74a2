{{- define "ccm.name" -}}
{{ .Values.nameOverride | default .Release.Name }}
{{- end }}

{{- define "ccm.serviceAccountName" -}}
{{ .Values.serviceAccountName | default .Values.serviceAccount.name | default (include "ccm.name" .) }}
{{- end }}

{{- define "ccm.secretName" -}}
{{ .Values.secret.name | default (ternary (include "ccm.name" .) "cloud-config" .Values.secret.create) }}
{{- end }}

{{- define "ccm.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ccm.image" -}}
{{- $image := .Values.image }}
{{- $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Takes root, and optionally labels and annotations. Selectors depend on our own labels, so those win. */}}
{{- define "ccm.labelsAndAnnotations" -}}
{{- $values := .root.Values }}
{{- $ours := include "ccm.selector" .root | fromYaml | merge (dict "app.kubernetes.io/version" .root.Chart.AppVersion) -}}
labels:
  {{- mergeOverwrite (dict) ($values.commonLabels | default dict) (.labels | default dict) $ours | toYaml | nindent 2 }}
{{- with mergeOverwrite (dict) ($values.commonAnnotations | default dict) (.annotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the same, and name. Objects of the whole cluster also set isClusterScoped. */}}
{{- define "ccm.metadata" -}}
metadata:
  name: {{ .name | quote }}
  {{- if not .isClusterScoped }}
  namespace: {{ .root.Release.Namespace | quote }}
  {{- end }}
  {{- include "ccm.labelsAndAnnotations" . | nindent 2 }}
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

{{/* Whether the pod mounts a Secret. */}}
{{- define "ccm.hasConfig" -}}
{{- if and .Values.secret.enabled (or (not .Values.secret.create) (include "ccm.cloudConfig" .)) }}true{{ end }}
{{- end }}
