# deploy/Dockerfile's cpu or cuda target, where the cluster can pull it.
image: tensord:cpu
# Give each build a tag of its own, or say Always.
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Required: a Secret whose key `tokens` is the server's tokens file.
tokens:
  secret: ""

# A Secret with tls.crt, tls.key and ca.crt, and a DNS name in that certificate.
# Required, unless `insecure` is true.
tls:
  secret: ""
  name: ""

# Runs without tls.secret, so tokens and tensors can be read on the way unless a mesh encrypts them.
insecure: false

# The server's other flags, such as {tenant-memory-limit: 4GiB}.
flags: {}
drainSeconds: 25

# The servers' --state-dir. All replicas share it, so an update or a dead replica loses nothing stored.
state:
  size: 50Gi
  # One whose volumes have file locks, such as NFS or CephFS. By default the cluster's own.
  storageClass: ""
  # ReadWriteOnce will do if all replicas are on one node.
  accessMode: ReadWriteMany
  # Any volume source, in place of that claim. With {emptyDir: {}}, sessions end with their pod.
  volume: {}

preload:
  # Any volume source, such as {persistentVolumeClaim: {claimName: weights}}.
  volume: {}
  # A folder within it, or a link to one.
  path: .
  # How long a replica may take to load it, and the models.
  startSeconds: 600

# The same for the servers' --models.
models:
  volume: {}
  path: .

replicas: 3
# Of each replica. The server takes its threads and its memory from the limits.
gpus: 0
resources:
  requests: {cpu: 2, memory: 4Gi}
  limits: {cpu: 2, memory: 4Gi}
nodeSelector: {}
tolerations: []

# In place of `replicas`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # The autoscaler's own format.
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}

# How many replicas, and how many proxies, may be evicted at once.
maxUnavailable: 1

proxy:
  image: haproxy:3.2
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}

service:
  type: ClusterIP
  port: 50051
  # For the REST form of the Open Inference Protocol.
  httpPort: 8000
  annotations: {}

clusterDomain: cluster.local
