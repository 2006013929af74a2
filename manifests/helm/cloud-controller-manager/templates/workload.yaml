{{- include "ccm.refuseUpstreamValues" . }}
{{- $isDaemonSet := eq .Values.kind "DaemonSet" }}
{{- $hasConfig := include "ccm.hasConfig" . }}
{{- range include "ccm.ignoredValues" . | splitList "\n" | compact }}
# WARNING: {{ . }}
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
{{ include "ccm.metadata" (dict "root" . "name" (include "ccm.name" .)) }}
spec:
  {{- if not $isDaemonSet }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{ ternary "updateStrategy" "strategy" $isDaemonSet }}:
    {{- if .Values.updateStrategy }}
    {{- toYaml .Values.updateStrategy | nindent 4 }}
    {{- else if $isDaemonSet }}
    # A dead node's pod counts against this. Half lets the rest update for as long as most nodes live.
    rollingUpdate: {maxUnavailable: 50%}
    {{- else }}
    # A surplus pod might find no node whose port is free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "ccm.labelsAndAnnotations" (dict "root" . "labels" .Values.podLabels "annotations" .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "ccm.serviceAccountName" . | quote }}
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      # The pod network and cluster DNS both wait for this pod.
      hostNetwork: true
      dnsPolicy: {{ .Values.dnsPolicy }}
      enableServiceLinks: false
      {{- if and $isDaemonSet (not .Values.affinity) (not .Values.nodeSelector) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            # Distributions differ in the label's name and in its value.
            nodeSelectorTerms:
              {{- range list "control-plane" "master" "controlplane" }}
              - matchExpressions:
                  - {key: node-role.kubernetes.io/{{ . }}, operator: Exists}
              {{- end }}
      {{- end }}
      {{- $linux := ternary dict (dict "kubernetes.io/os" "linux") $isDaemonSet }}
      {{- with mergeOverwrite $linux (.Values.nodeSelector | default dict) }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- if .Values.tolerations }}
        {{- toYaml .Values.tolerations | nindent 8 }}
        {{- else if $isDaemonSet }}
        - operator: Exists
        {{- else }}
        # What a new node has until this controller and then the CNI have run, and what a control plane has.
        {{- range list
          "node.cloudprovider.kubernetes.io/uninitialized" "node.kubernetes.io/not-ready" "node.kubernetes.io/network-unavailable"
          "node.cluster.x-k8s.io/uninitialized" "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master"
          "node-role.kubernetes.io/controlplane"
        }}
        - {key: {{ . }}, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- range list "node.cilium.io/agent-not-ready" "node-role.kubernetes.io/etcd" "CriticalAddonsOnly" }}
        - {key: {{ . }}, operator: Exists}
        {{- end }}
        {{- end }}
      {{- range $key := list "affinity" "topologySpreadConstraints" "dnsConfig" "hostAliases" "imagePullSecrets" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.extraInitContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: cloud-controller-manager
          image: {{ include "ccm.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --cloud-provider={{ required "Name the cloud: --set provider=aws, openstack or fake" .Values.provider }}
            {{- if $hasConfig }}
            - --cloud-config=/etc/config/{{ .Values.secret.key }}
            {{- end }}
            - --controllers={{ join "," .Values.enabledControllers }}
            - --leader-elect-resource-name={{ .Values.leaseName }}
            - --bind-address={{ ternary "0.0.0.0" "127.0.0.1" .Values.podMonitor.enabled }}
            - --secure-port={{ .Values.securePort }}
            - --v={{ .Values.logVerbosityLevel }}
            {{- with .Values.apiServer.url }}
            - {{ printf "--master=%s" . | quote }}
            {{- end }}
            {{- with .Values.apiServer.fallbacks }}
            - {{ printf "--api-server-fallbacks=%s" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.adoptNodes }}
            - --adopt-nodes
            {{- end }}
            {{- if .Values.outOfServiceTaint }}
            - --out-of-service-taint
            {{- end }}
            {{- with .Values.nodeLabelsFromTags }}
            - {{ printf "--node-labels-from-tags=%s" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.loadBalancers.enabled }}
            - --manage-load-balancers
            - {{ printf "--cluster-name=%s" .Values.cluster.name | quote }}
            {{- if .Values.loadBalancers.adopt }}
            - --adopt-load-balancers
            {{- end }}
            {{- end }}
            {{- if .Values.routes.enabled }}
            - --manage-routes
            - {{ required "routes.enabled needs routes.clusterCIDR, the range of all pods" .Values.routes.clusterCIDR | printf "--cluster-cidr=%s" | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            # On the host's network this also keeps two replicas off one node.
            - {name: https, containerPort: {{ .Values.securePort }}}
          # The probes name their host, since the pod has no IP until its node is initialized.
          {{- range $probe := list
            (dict "name" "startupProbe" "path" "/livez" "timing" (dict "periodSeconds" 2 "timeoutSeconds" 5 "failureThreshold" 60))
            (dict "name" "livenessProbe" "path" "/livez" "timing" (dict "timeoutSeconds" 5 "failureThreshold" 6))
            (dict "name" "readinessProbe" "path" "/readyz" "timing" (dict "periodSeconds" 5 "timeoutSeconds" 5))
          }}
          {{ $probe.name }}:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: {{ $probe.path }}}
            {{- mergeOverwrite $probe.timing (index $.Values $probe.name | default dict) | toYaml | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- if or $hasConfig .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $hasConfig }}
            # No subPath, or a changed Secret would never reach the pod.
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $hasConfig .Values.extraVolumes }}
      volumes:
        {{- if $hasConfig }}
        - name: cloud-config
          secret:
            secretName: {{ include "ccm.secretName" . | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
