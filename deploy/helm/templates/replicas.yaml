{{- $self := list . "replica" }}
{{- $tokens := required "tokens.secret must name a Secret with the key `tokens`: there is no default token" .Values.tokens.secret }}

{{- $flags := dict "listen" "0.0.0.0:50051" "http-listen" "0.0.0.0:8000" "metrics-listen" "0.0.0.0:9464" "tokens" "/tokens/tokens" "state-dir" "/state" "drain-time" (printf "%ds" (int .Values.drainSeconds)) }}
{{- if .Values.tls.secret }}
  {{- $flags = merge $flags (dict "tls-cert" "/tls/tls.crt" "tls-key" "/tls/tls.key") }}
{{- else if not .Values.insecure }}
  {{- fail "tokens and tensors would travel in the clear: set tls.secret and tls.name, or else insecure: true" }}
{{- end }}
{{- /* Each is the name of a value, a flag, a volume and its mount. */}}
{{- $folders := dict }}
{{- range $name, $folder := pick .Values "preload" "models" }}
  {{- if $folder.volume }}
    {{- $folders = set $folders $name $folder.volume }}
    {{- $flags = set $flags $name (clean (printf "/%s/%s" $name $folder.path)) }}
  {{- end }}
{{- end }}
{{- range $name, $value := .Values.flags }}
  {{- if or (hasKey $flags $name) (hasPrefix "tls-" $name) (eq $name "insecure") }}
    {{- fail (printf "flags.%s is the chart's to set; see values.yaml" $name) }}
  {{- end }}
  {{- /* As JSON, a large number has no exponent. */}}
  {{- $flags = set $flags $name (toJson $value | trimAll "\"") }}
{{- end }}

{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpus }}
  {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tensord.metadata" $self | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # Time for the proxies to find a new replica through cached DNS, before an old one goes.
  minReadySeconds: 40
  progressDeadlineSeconds: {{ add .Values.preload.startSeconds 600 }}
  {{- if .Values.gpus }}
  # There may be no spare GPU for a new replica until an old one has gone.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "tensord.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tensord.labels" $self | nindent 8 }}
      annotations: {{- include "tensord.scrape" . | nindent 8 }}
    spec:
      {{- include "tensord.pod" $self | nindent 6 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 5 }}
      containers:
        - name: tensord
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          {{- include "tensord.container" . | nindent 10 }}
          # As flags, since a misspelt variable would go unnoticed.
          args:
            {{- range $name, $value := $flags }}
            - {{ printf "--%s=%s" $name $value | quote }}
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
          env:
            {{- if .Values.gpus }}
            - {name: XDG_CACHE_HOME, value: /cache}
            {{- else }}
            # The cuda image asks for all of the node's GPUs, and no device plugin overrides that.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
          resources: {{ toJson $resources }}
          startupProbe:
            {{- include "tensord.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: {{ div (add1 .Values.preload.startSeconds) 2 }}
          readinessProbe: {{- include "tensord.probe" . | nindent 12 }}
          livenessProbe:
            {{- include "tensord.probe" . | nindent 12 }}
            failureThreshold: 6
          volumeMounts:
            - {name: tokens, mountPath: /tokens, readOnly: true}
            - {name: state, mountPath: /state}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $name, $volume := $folders }}
            - {name: {{ $name }}, mountPath: /{{ $name }}, readOnly: true}
            {{- end }}
            {{- if .Values.gpus }}
            - {name: cache, mountPath: /cache}
            {{- end }}
      volumes:
        - {name: tokens, secret: {secretName: {{ quote $tokens }}}}
        {{- $claim := dict "persistentVolumeClaim" (dict "claimName" (printf "%s-state" .Release.Name)) }}
        - {{ merge (dict "name" "state") (.Values.state.volume | default $claim) | toJson }}
        {{- with .Values.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $name, $volume := $folders }}
        - {{ merge (dict "name" $name) $volume | toJson }}
        {{- end }}
        {{- if .Values.gpus }}
        # Compiled kernels, which outlive a restart of the container.
        - {name: cache, emptyDir: {}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tensord.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  # The proxies check health themselves, and sooner than DNS could tell them.
  publishNotReadyAddresses: true
  selector: {{- include "tensord.labels" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8000}
    - {name: metrics, port: 9464}
{{- with .Values.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "tensord.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $.Release.Name }}-replica}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics: {{ toJson .metrics }}
  behavior:
    # Slowly, because the sessions of each replica have to move.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
{{- end }}
