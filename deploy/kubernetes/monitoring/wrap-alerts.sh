#!/bin/sh
# Prints the alert rules as a PrometheusRule. After changing them: ./wrap-alerts.sh > prometheus-rule.yaml
set -eu
cat <<HEAD
# Made by wrap-alerts.sh from deploy/prometheus/alerts.yaml. Edit that file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dreamd
spec:
HEAD
sed 's/^./  &/' "$(dirname "$0")/../../prometheus/alerts.yaml"
