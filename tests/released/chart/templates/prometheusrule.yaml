{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $ours := $values.selector | default (printf "job=\"%s/%s\"" .Release.Namespace (include "ccm.name" .)) }}
{{- $alerts := list
  (dict "name" "CloudControllerHasNoLeader" "for" "5m" "severity" "critical" "section" "no-replica-leads"
    "expr" (printf "absent(leader_election_master_status{%s} == 1)" $ours)
    "summary" "No replica is working on nodes. Run cloud-controller-manager doctor.")
  (dict "name" "CloudControllerManagesNoNodes" "for" "10m" "severity" "critical" "section" "no-node-is-ours"
    "expr" (printf "max(ccm_managed_nodes{%s}) == 0 and max(ccm_ignored_nodes{%s}) > 0" $ours $ours)
    "summary" "Every node is of another cloud or region, or outside the selector.")
  (dict "name" "CloudCredentialsRefused" "for" "5m" "severity" "critical" "section" "the-cloud-refuses-the-credentials"
    "expr" (printf "max(ccm_cloud_credentials_refused{%s}) == 1" $ours)
    "summary" "The cloud refuses a replica's credentials.")
  (dict "name" "CloudConfigInvalid" "for" "5m" "severity" "warning" "section" "a-changed-cloud-config-is-not-in-use"
    "expr" (printf "min(ccm_cloud_config_valid{%s}) == 0" $ours)
    "summary" "The changed cloud config is broken or refused. A pod that restarts will not become ready.")
  (dict "name" "CloudLookupsFailing" "for" "15m" "severity" "warning" "section" "cloud-lookups-fail"
    "expr" (printf "sum(rate(ccm_cloud_answers_total{%s,answer=\"failed\"}[5m])) > 0" $ours)
    "summary" "The cloud is not answering. The controller's log says why.")
  (dict "name" "KubernetesWritesFailing" "for" "10m" "severity" "warning" "section" "a-webhook-or-policy-refuses-writes"
    "expr" (printf "sum by (verb) (rate(ccm_kubernetes_write_failures_total{%s}[5m])) > 0" $ours)
    "summary" "The API server refuses the controller's writes. The nodes' Events say why.")
  (dict "name" "NodeStuckUninitialized" "for" "1m" "severity" "warning" "section" "a-node-keeps-the-uninitialized-taint"
    "expr" (printf "max(ccm_oldest_uninitialized_node_age_seconds{%s}) > %d" $ours ($values.uninitializedSeconds | default 300 | int))
    "summary" "A node has waited too long. Its InitializationFailed Event says why.")
  (dict "name" "NodeSkipped" "for" "15m" "severity" "warning" "section" "a-node-has-no-providerid-and-no-taint"
    "expr" (printf "max(ccm_skipped_nodes{%s}) > 0" $ours)
    "summary" "A kubelet registered without --cloud-provider=external.")
  (dict "name" "NodeDeletionHeld" "for" "10m" "severity" "warning" "section" "a-dead-node-is-not-deleted"
    "expr" (printf "max by (reason) (ccm_held_deletions{%s,reason!~\"exempt|delay\"}) > 0" $ours)
    "summary" "A Node is kept although its instance seems gone. Its Events say why.")
}}
{{- if (.Values.loadBalancers).enabled }}
{{- $alerts = concat $alerts (list
  (dict "name" "LoadBalancerNotServed" "for" "10m" "severity" "warning" "section" "a-load-balancer-is-missing-or-out-of-date"
    "expr" (printf "max by (state) (ccm_load_balancers{%s,state=~\"refused|unavailable|failing\"}) > 0" $ours)
    "summary" "A Service's load balancer is missing or out of date. The Service's Events say why.")
  (dict "name" "ServiceWatchFailing" "for" "10m" "severity" "warning" "section" "a-load-balancer-is-missing-or-out-of-date"
    "expr" (printf "sum(rate(ccm_service_watch_failures_total{%s}[5m])) > 0" $ours)
    "summary" "The leader cannot watch Services. Its log says why.")
) }}
{{- end }}
{{- if (.Values.routes).enabled }}
{{- $alerts = concat $alerts (list
  (dict "name" "NodesWithoutRoutes" "for" "5m" "severity" "critical" "section" "a-node-has-no-route"
    "expr" (printf "max(ccm_nodes_without_routes{%s}) > 0" $ours)
    "summary" "The pods of some nodes cannot be reached. The nodes' FailedToCreateRoute Events say why.")
  (dict "name" "RoutesFailing" "for" "15m" "severity" "warning" "section" "a-node-has-no-route"
    "expr" (printf "sum(rate(ccm_route_failures_total{%s}[10m])) > 0" $ours)
    "summary" "Routes cannot be read or changed. Run cloud-controller-manager doctor.")
) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "ccm.metadata" (dict "root" . "name" (include "ccm.name" .) "labels" $values.labels) }}
spec:
  groups:
    - name: ccm-rs
      rules:
        {{- range $alerts }}
        - alert: {{ .name }}
          expr: {{ toJson .expr }}
          for: {{ dig "for" .name .for $values }}
          labels: {severity: {{ .severity }}}
          annotations:
            summary: {{ toJson .summary }}
            runbook_url: {{ printf "%s#%s" ($values.runbookUrl | default "docs/troubleshooting.md") .section | toJson }}
        {{- end }}
{{- end }}
