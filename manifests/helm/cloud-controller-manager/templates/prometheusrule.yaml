{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $ours := $values.selector | default (printf "job=\"%s/%s\"" .Release.Namespace (include "ccm.name" .)) }}
{{- $alerts := list
  (dict "name" "CloudControllerHasNoLeader" "severity" "critical" "section" "no-replica-leads"
    "expr" (printf "absent(leader_election_master_status{%s} == 1)" $ours)
    "summary" "No replica is working on nodes. Run cloud-controller-manager doctor.")
  (dict "name" "CloudControllerManagesNoNodes" "severity" "critical" "section" "no-node-is-ours"
    "expr" (printf "max(ccm_managed_nodes{%s}) == 0 and max(ccm_ignored_nodes{%s}) > 0" $ours $ours)
    "summary" "Every node is of another cloud or region, or outside the selector.")
  (dict "name" "CloudCredentialsRefused" "severity" "critical" "section" "the-cloud-refuses-the-credentials"
    "expr" (printf "max(ccm_cloud_credentials_refused{%s}) == 1" $ours)
    "summary" "The cloud refuses a replica's credentials.")
  (dict "name" "CloudConfigInvalid" "severity" "warning" "section" "a-changed-cloud-config-is-not-in-use"
    "expr" (printf "min(ccm_cloud_config_valid{%s}) == 0" $ours)
    "summary" "The changed cloud config is broken or refused. A pod that restarts will not become ready.")
  (dict "name" "CloudLookupsFailing" "severity" "warning" "section" "cloud-lookups-fail"
    "expr" (printf "sum(rate(ccm_cloud_answers_total{%s,answer=\"failed\"}[5m])) > 0" $ours)
    "summary" "The cloud is not answering. The controller's log says why.")
  (dict "name" "CloudPollFailing" "severity" "warning" "section" "cloud-lookups-fail"
    "expr" (printf "sum(rate(ccm_cloud_poll_failures_total{%s}[5m])) > 0" $ours)
    "summary" "The poll for changes fails, so a dead machine's traffic and pods move late. The controller's log says why.")
  (dict "name" "CloudCallsSlow" "severity" "warning" "section" "the-cloud-is-slow"
    "expr" (printf "histogram_quantile(0.9, sum by (le) (rate(openstack_api_request_duration_seconds_bucket{%s}[10m]) or rate(cloudprovider_aws_api_request_duration_seconds_bucket{%s}[10m]))) > 5" $ours $ours)
    "summary" "One cloud call in ten takes over 5 s.")
  (dict "name" "CloudSettingsRefused" "severity" "warning" "section" "the-cloud-refuses-the-settings"
    "expr" (printf "max(ccm_cloud_settings_refused{%s}) == 1" $ours)
    "summary" "A right or an ID that load balancers or routes need is missing. The Event on the Lease names it.")
  (dict "name" "KubernetesWritesFailing" "severity" "warning" "section" "a-webhook-or-policy-refuses-writes"
    "expr" (printf "sum by (verb) (rate(ccm_kubernetes_write_failures_total{%s}[5m])) > 0" $ours)
    "summary" "The API server refuses the controller's writes. The Events or the controller's log say why.")
  (dict "name" "NodeStuckUninitialized" "severity" "warning" "section" "a-node-keeps-the-uninitialized-taint"
    "expr" (printf "max(ccm_oldest_uninitialized_node_age_seconds{%s}) > %d" $ours ($values.uninitializedSeconds | int))
    "summary" "A node has waited too long. Its InitializationFailed Event says why.")
  (dict "name" "NodeSkipped" "severity" "warning" "section" "a-node-has-no-providerid-and-no-taint"
    "expr" (printf "max(ccm_skipped_nodes{%s}) > 0" $ours)
    "summary" "A kubelet registered without --cloud-provider=external.")
  (dict "name" "NodeDeletionHeld" "severity" "warning" "section" "a-dead-node-is-not-deleted"
    "expr" (printf "max by (reason) (ccm_held_deletions{%s,reason!~\"exempt|delay\"}) > 0" $ours)
    "summary" "A Node is kept although its instance seems gone. Its Events say why.")
}}
{{- if .Values.loadBalancers.enabled }}
{{- $service := "{{ $labels.service_namespace }}/{{ $labels.service_name }}" }}
{{- $alerts = concat $alerts (list
  (dict "name" "LoadBalancerDown" "severity" "critical" "section" "a-load-balancer-is-down-or-degraded"
    "expr" (printf "max by (service_namespace, service_name) (ccm_load_balancer_problems{%s,state=\"down\"}) > 0" $ours)
    "summary" (printf "The load balancer of %s is down. The Service's Events say why." $service))
  (dict "name" "LoadBalancerDegraded" "severity" "warning" "section" "a-load-balancer-is-down-or-degraded"
    "expr" (printf "max by (service_namespace, service_name) (ccm_load_balancer_problems{%s,state=\"degraded\"}) > 0" $ours)
    "summary" (printf "The load balancer of %s works only in part. The Service's Events say why." $service))
  (dict "name" "LoadBalancerNotServed" "severity" "warning" "section" "a-load-balancer-is-missing-or-out-of-date"
    "expr" (printf "max by (service_namespace, service_name) (ccm_load_balancer_problems{%s,state=~\"refused|unavailable|failing\"}) > 0" $ours)
    "summary" (printf "The load balancer of %s is missing or out of date. The Service's Events say why." $service))
  (dict "name" "LoadBalancerOrphans" "severity" "info" "section" "orphans"
    "expr" (printf "max(ccm_load_balancer_orphans{%s}) > 0" $ours)
    "summary" "The cloud has things that were made for Services which are gone. doctor lists them.")
  (dict "name" "ServiceWatchFailing" "severity" "warning" "section" "a-load-balancer-is-missing-or-out-of-date"
    "expr" (printf "sum(rate(ccm_service_watch_failures_total{%s}[5m])) > 0" $ours)
    "summary" "The leader cannot watch Services. Its log says why.")
) }}
{{- end }}
{{- if .Values.routes.enabled }}
{{- $alerts = concat $alerts (list
  (dict "name" "NodesWithoutRoutes" "severity" "critical" "section" "a-node-has-no-route"
    "expr" (printf "max(ccm_nodes_without_routes{%s}) > 0" $ours)
    "summary" "The pods of some nodes cannot be reached. The nodes' FailedToCreateRoute Events say why.")
  (dict "name" "RoutesFailing" "severity" "warning" "section" "a-node-has-no-route"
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
          for: {{ index $values.for .name | required (printf "prometheusRule.for.%s is missing: set it, or upgrade with --reset-then-reuse-values" .name) }}
          labels: {severity: {{ .severity }}}
          annotations:
            summary: {{ toJson .summary }}
            runbook_url: {{ printf "%s#%s" $values.runbookUrl .section | toJson }}
        {{- end }}
{{- end }}
