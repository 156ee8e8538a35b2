apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dreamd
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels:
      dreamd/sidecar: "true"
  podMetricsEndpoints:
    - port: dreamd-ops
      relabelings:
        - {targetLabel: job, replacement: dreamd}
        - {targetLabel: app, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]}
      metricRelabelings:
        # Failed requests are counted, but the buckets of their durations would be half of a pod's series.
        - action: drop
          sourceLabels: [__name__, code]
          regex: dreamd_rpc_duration_seconds_bucket;[A-Z_]{3,}
