{{- if .Values.prometheusRule.enabled }}
{{- $job := printf "job=\"%s/%s\"" .Release.Namespace (include "ccm.name" .) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "ccm.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ccm.labels" . | fromYaml | mergeOverwrite (deepCopy .Values.prometheusRule.labels) | toYaml | nindent 4 }}
spec:
  groups:
    - name: ccm-rs
      rules:
        - alert: CloudControllerHasNoLeader
          expr: absent(leader_election_master_status{ {{- $job -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: No replica is working on nodes. Run cloud-controller-manager doctor.}
        - alert: NodeStuckUninitialized
          expr: max(ccm_oldest_uninitialized_node_age_seconds{ {{- $job -}} }) > 300
          for: 1m
          labels: {severity: warning}
          annotations: {summary: A node has waited five minutes. Its InitializationFailed Event says why.}
        - alert: NodeSkipped
          expr: max(ccm_skipped_nodes{ {{- $job -}} }) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: A kubelet registered without --cloud-provider=external.}
        - alert: NodeDeletionHeld
          expr: max by (reason) (ccm_held_deletions{ {{- $job -}} ,reason!~"exempt|delay"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: A Node is kept although its instance seems gone. Its Events say why.}
        - alert: CloudLookupsFailing
          expr: sum(rate(ccm_cloud_answers_total{ {{- $job -}} ,answer="failed"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: The cloud is not answering. The controller's log says why.}
        - alert: CloudConfigInvalid
          expr: min(ccm_cloud_config_valid{ {{- $job -}} }) == 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: The changed cloud config is broken. A pod that restarts will not come back.}
{{- end }}
