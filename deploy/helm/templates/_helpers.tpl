{{/* These take (list $ COMPONENT). */}}

{{- define "tensord.labels" -}}
app.kubernetes.io/name: tensord
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tensord.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "tensord.labels" . | nindent 2 }}
{{- end }}

{{- define "tensord.pod" -}}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
automountServiceAccountToken: false
# A Service's variables begin with its name, and could be taken for the server's TENSORD_*.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "tensord.labels" . | nindent 8 }}
{{- end }}

{{/* These take nothing. */}}

{{- define "tensord.scrape" -}}
prometheus.io/scrape: "true"
prometheus.io/port: "9464"
{{- end }}

{{- define "tensord.container" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
ports:
  - {name: grpc, containerPort: 50051}
  - {name: http, containerPort: 8000}
  - {name: metrics, containerPort: 9464}
{{- end }}

{{/* Kubernetes' gRPC probe cannot speak TLS. */}}
{{- define "tensord.probe" -}}
httpGet: {path: /healthz, port: metrics}
timeoutSeconds: 5
{{- end }}
