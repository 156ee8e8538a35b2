apiVersion: 1
providers:
  - name: dreamd
    type: file
    options:
      path: /etc/grafana/dashboards
