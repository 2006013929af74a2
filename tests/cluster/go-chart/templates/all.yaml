{{- $name := printf "%s-cloud-controller-manager" .Values.cloud }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ $name }}}
spec:
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      hostNetwork: true
      containers:
        - name: {{ $name }}
          image: example/{{ $name }}
          args:
            {{- if eq .Values.cloud "aws" }}
            {{- toYaml .Values.args | nindent 12 }}
            {{- else }}
            - /bin/{{ $name }}
            - --cloud-provider=openstack
            - --controllers={{ join "," .Values.enabledControllers }}
            {{- .Values.controllerExtraArgs | nindent 12 }}
---
apiVersion: v1
kind: Secret
metadata: {name: cloud-config}
data: {cloud.conf: {{ b64enc .Values.cloudConfigContents }}}
            {{- end }}
