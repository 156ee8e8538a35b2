apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  labels:
    dreamd/sidecar: "true"
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
