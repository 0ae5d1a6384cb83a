{{- $self := list . "proxy" }}
{{- $pods := list }}
{{- range until (int .Values.proxy.replicas) }}
  {{- $pods = append $pods (printf "%s-proxy-%d" $.Release.Name .) }}
{{- end }}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.clusterDomain }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tensord.labels" $self | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tensord.labels" $self | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: http}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tensord.metadata" $self | nindent 2 }}
data:
  haproxy.cfg: {{ .Files.Get "haproxy.cfg" | quote }}
  # Each finds itself by its host name.
  peers.cfg: |
    peers proxies
      bind :10000
      {{- range $pods }}
    .if streq("$HAPROXY_LOCALPEER",{{ . }})
      server {{ . }}
    .else
      server {{ . }} {{ . }}.{{ $domain }}:10000
    .endif
      {{- end }}
---
# The proxies share their table of sessions, and for that each needs a lasting name.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tensord.metadata" $self | nindent 2 }}
spec:
  replicas: {{ len $pods }}
  serviceName: {{ .Release.Name }}-proxy
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tensord.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tensord.labels" $self | nindent 8 }}
      annotations:
        {{- include "tensord.scrape" . | nindent 8 }}
        # Restarts them when their files change.
        checksum/config: {{ print (.Files.Get "haproxy.cfg") $pods | sha256sum | quote }}
    spec:
      {{- include "tensord.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      containers:
        - name: haproxy
          image: {{ quote .Values.proxy.image }}
          {{- include "tensord.container" . | nindent 10 }}
          args: [haproxy, -f, /config/peers.cfg, -f, /config/haproxy.cfg]
          env:
            - {name: REPLICAS, value: {{ .Release.Name }}-replica.{{ $domain }}}
            - {name: PEERS, value: "1"}
            - {name: HTTP_PORT, value: "8000"}
            {{- if .Values.tls.secret }}
            - {name: SECRETS, value: /tls}
            - name: TLS_NAME
              value: {{ required "tls.name must be a DNS name in tls.secret's certificate" .Values.tls.name | quote }}
            {{- end }}
          resources: {{ toJson .Values.proxy.resources }}
          readinessProbe:
            {{- include "tensord.probe" . | nindent 12 }}
            # Time to learn the table from the others.
            initialDelaySeconds: 15
          livenessProbe: {{- include "tensord.probe" . | nindent 12 }}
          lifecycle:
            # Until the Service has stopped sending new connections.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-proxy}}
        {{- with .Values.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- range $pods }}
---
# HAProxy looks a peer up only once, so its address must outlive its pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ . }}
  labels: {{- include "tensord.labels" $self | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: {{ . }}}
  ports: [{name: peers, port: 10000}]
{{- end }}
---
# The peers' port takes no credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tensord.metadata" $self | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tensord.labels" $self | nindent 6 }}
  ingress:
    - ports: [{port: grpc}, {port: http}, {port: metrics}]
    - ports: [{port: 10000}]
      from:
        - podSelector:
            matchLabels: {{- include "tensord.labels" $self | nindent 14 }}
