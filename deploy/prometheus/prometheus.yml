global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: dreamd
    static_configs:
      - targets: ["dreamd:9464"]
        # The labels that the PodMonitor gives in Kubernetes.
        labels: {namespace: local, app: dreamd, pod: dreamd}
