{{- range list "replica" "proxy" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tensord.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tensord.labels" (list $ .) | nindent 6 }}
{{- end }}
