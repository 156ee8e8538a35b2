apiVersion: v2
name: dreamd
description: Keeps long AI-agent sessions small, as a sidecar in your pod or as a shared service
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
