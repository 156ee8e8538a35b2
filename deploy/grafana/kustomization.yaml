# The dashboard as a ConfigMap, with the label that the dashboard loader of Grafana's Helm chart looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: dreamd-dashboard
    files: [dashboards/dreamd.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
