{{- if not .Values.state.volume }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "tensord.metadata" (list . "state") | nindent 2 }}
spec:
  accessModes: [{{ .Values.state.accessMode }}]
  resources:
    requests: {storage: {{ quote .Values.state.size }}}
  {{- with .Values.state.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
