# Adds dreamd to each workload that has the label dreamd/sidecar: "true".
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet|Job
      labelSelector: dreamd/sidecar=true
