{{- if and .Values.secret.create .Values.secret.enabled }}
{{- $config := include "ccm.cloudConfig" . }}
{{- if $config }}
apiVersion: v1
kind: Secret
{{ include "ccm.metadata" (dict "root" . "name" (include "ccm.secretName" .)) }}
data:
  {{ .Values.secret.key | quote }}: {{ b64enc $config }}
{{- else if eq .Values.provider "openstack" }}
{{- fail "OpenStack needs credentials: pass --set-file cloudConfigContents=cloud.conf, fill in cloudConfig.global, or name an existing Secret with --set secret.create=false,secret.name=NAME" }}
{{- end }}
{{- end }}
