apiVersion: v2
name: tensord
description: Replicas of tensord behind HAProxy, which routes by session
version: 0.1.0
# For the sleep before a container stops.
kubeVersion: ">=1.30.0-0"
