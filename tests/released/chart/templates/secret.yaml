{{- $config := include "ccm.cloudConfig" . }}
{{- if and .Values.secret.create $config }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "ccm.secretName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ccm.labels" . | nindent 4 }}
data:
  cloud.conf: {{ b64enc $config }}
{{- else if and .Values.secret.create (eq .Values.provider "openstack") }}
{{- fail "OpenStack needs credentials: pass --set-file cloudConfigContents=cloud.conf, fill in cloudConfig.global, or name an existing Secret with --set secret.create=false,secret.name=NAME" }}
{{- end }}
