# Start it with ./up, which makes the secrets. docs/deployment.md lists the variables.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-service: &service
  <<: *confined
  networks:
    default:
      aliases: [monitored]
  # Longer than the servers' --drain-time.
  stop_grace_period: 30s

x-server: &server
  <<: *service
  image: tensord:cpu
  build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
  environment: &environment
    TENSORD_TOKENS: /run/secrets/tokens
    TENSORD_TLS_CERT: /run/secrets/tls.crt
    TENSORD_TLS_KEY: /run/secrets/tls.key
    TENSORD_DRAIN_TIME: 25s
    TENSORD_HTTP_LISTEN: 0.0.0.0:8000
    # The host's values, if it has them. Their mounts hold them, and are mounted at the same paths.
    TENSORD_PRELOAD:
    TENSORD_MODELS:
  volumes:
    - &preload "${PRELOAD_MOUNT:-empty}:${PRELOAD_MOUNT:-/empty}:ro"
    - &models "${MODELS_MOUNT:-empty}:${MODELS_MOUNT:-/no-models}:ro"
    # The replicas share it, so any of them can take over another's sessions.
    - &state "state:/var/lib/tensord"
  secrets: [tokens, tls.crt, tls.key]

x-published: &published
  - "${PUBLISH:-127.0.0.1:50051}:50051"
  # With no port, it is any free one.
  - "${PUBLISH_HTTP:-127.0.0.1:}:8000"

services:
  cpu:
    <<: *server
    profiles: [cpu]
    ports: *published

  gpu:
    <<: *server
    profiles: [gpu]
    ports: *published
    image: tensord:cuda
    build: {context: .., dockerfile: deploy/Dockerfile, target: cuda}
    environment:
      <<: *environment
      # For compiled kernels. A new volume takes the mode of the image's folder, which all can write.
      XDG_CACHE_HOME: /var/tmp
    volumes: [*preload, *models, *state, "kernels:/var/tmp"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  replica:
    <<: *server
    profiles: [scaled]
    # Without a limit, each would count on most of the host's memory.
    mem_limit: ${REPLICA_MEMORY:-4g}
    deploy:
      replicas: ${REPLICAS:-3}

  proxy:
    <<: *service
    profiles: [scaled]
    ports: *published
    image: haproxy:3.2
    environment:
      REPLICAS: replica
      SECRETS: /run/secrets
      HTTP_PORT: "8000"
      TLS_NAME:
    volumes: ["./helm/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    secrets: [tls.crt, tls.key, ca.crt]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    # It has no password.
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

secrets:
  tokens: {file: secrets/tokens}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
  ca.crt: {file: secrets/ca.crt}

volumes:
  empty:
  kernels:
  metrics:
  state:
