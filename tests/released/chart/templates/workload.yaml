{{- $isDaemonSet := eq .Values.kind "DaemonSet" }}
{{- $hasConfig := or (not .Values.secret.create) (include "ccm.cloudConfig" .) -}}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: {{ include "ccm.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ccm.labels" . | nindent 4 }}
spec:
  {{- if not $isDaemonSet }}
  replicas: {{ .Values.replicas }}
  strategy:
    # A surplus pod might find no node whose port is free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ccm.labels" . | fromYaml | mergeOverwrite (deepCopy .Values.podLabels) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "ccm.serviceAccountName" . | quote }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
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
      tolerations:
        {{- if .Values.tolerations }}
        {{- toYaml .Values.tolerations | nindent 8 }}
        {{- else }}
        - operator: Exists
          {{- if not $isDaemonSet }}
          effect: NoSchedule
          {{- end }}
        {{- end }}
      {{- range $key := list "affinity" "nodeSelector" "hostAliases" "imagePullSecrets" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: cloud-controller-manager
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --cloud-provider={{ required "Name the cloud: --set provider=aws, openstack or fake" .Values.provider }}
            {{- if $hasConfig }}
            - --cloud-config=/etc/config/cloud.conf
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
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            # On the host's network this also keeps two replicas off one node.
            - {name: https, containerPort: {{ .Values.securePort }}}
          # The probes name their host, since the pod has no IP until its node is initialized.
          startupProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /livez}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: https, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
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
