{{/* Fails on the upstream charts' values that this chart spells differently, and names them all. */}}
{{- define "ccm.refuseUpstreamValues" -}}
{{- $advice := dict
  "args" "set provider, and put other flags in extraArgs"
  "clusterRoleRules" "leave it out, or set rbac.create=false and bind your own role"
  "controllerExtraArgs" "use extraArgs, which is a list"
  "env" "use extraEnv"
  "hostNetworking" "leave it out, since the pods are always on the host's network"
  "namespace" "use helm's --namespace"
  "roleBindingName" "leave it out"
  "roleName" "leave it out"
  "serviceMonitor" "use podMonitor"
}}
{{- $found := list }}
{{- range $key, $text := $advice }}
{{- if hasKey $.Values $key }}
{{- $found = append $found (printf "%s: %s" $key $text) }}
{{- end }}
{{- end }}
{{- range without .Values.enabledControllers "cloud-node" "cloud-node-lifecycle" }}
{{- $found = append $found (printf "enabledControllers: take out %s, and set %s.enabled if you need it" . (ternary "loadBalancers" "routes" (eq . "service"))) }}
{{- end }}
{{- if $found }}
{{- fail (printf "These values are for an upstream chart. This chart's README.md maps them all.\n  %s" (join "\n  " $found)) }}
{{- end }}
{{- end }}

{{/* One line for each value that is set and has no effect. */}}
{{- define "ccm.ignoredValues" -}}
{{- $values := .Values }}
{{- $unused := "" }}
{{- if not $values.secret.enabled }}
{{- $unused = "secret.enabled is false" }}
{{- else if not $values.secret.create }}
{{- $unused = "secret.create is false" }}
{{- end }}
{{- if and $unused $values.cloudConfigContents }}
cloudConfigContents is ignored, since {{ $unused }}.
{{- end }}
{{- if and (not $unused) $values.cloudConfigContents }}
{{- $unused = "cloudConfigContents is set" }}
{{- else if and (not $unused) (eq $values.provider "fake") }}
{{- $unused = "the fake provider reads only cloudConfigContents" }}
{{- end }}
{{- if and $unused (values ($values.cloudConfig | default dict) | compact) }}
cloudConfig is ignored, since {{ $unused }}.
{{- end }}
{{- if and (eq $values.kind "DaemonSet") (ne (int $values.replicas) 2) }}
replicas is ignored, since kind is DaemonSet.
{{- end }}
{{- if and (ne $values.cluster.name "kubernetes") (not $values.loadBalancers.enabled) }}
cluster.name is ignored, since loadBalancers.enabled is false.
{{- end }}
{{- if and $values.routes.clusterCIDR (not $values.routes.enabled) }}
routes.clusterCIDR is ignored, since routes.enabled is false.
{{- end }}
{{- if and $values.serviceAccountName $values.serviceAccount.name }}
serviceAccount.name is ignored, since serviceAccountName is set.
{{- end }}
{{- if and $values.serviceAccount.annotations (not $values.serviceAccount.create) }}
serviceAccount.annotations is ignored, since serviceAccount.create is false.
{{- end }}
{{- if and $values.clusterRoleName (not $values.rbac.create) }}
clusterRoleName is ignored, since rbac.create is false.
{{- end }}
{{- if and $values.diagnosis.enabled (not $values.rbac.create) }}
diagnosis.enabled is ignored, since rbac.create is false.
{{- end }}
{{- end }}
