{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "ccm.metadata" (dict "root" . "name" (include "ccm.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}
