# For the Prometheus Operator. Apply it once for the cluster: it finds sidecars in every namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: monitoring
resources:
  - pod-monitor.yaml
  - prometheus-rule.yaml
  - ../../grafana
