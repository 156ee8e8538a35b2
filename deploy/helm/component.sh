#!/bin/sh
# Prints the chart's sidecar as the patch of the Kustomize component. It takes Helm's options, for the chart's values:
#   deploy/helm/component.sh --set dreamd.ports.ops=9500 > sidecar/sidecar.yaml
set -eu
parent=$(mktemp -d)
trap 'rm -rf "$parent"' EXIT
mkdir "$parent/charts" "$parent/templates"
cp -R "$(dirname "$0")/dreamd" "$parent/charts"
echo '{apiVersion: v2, name: component, version: 0.0.0}' >"$parent/Chart.yaml"
echo 'dreamd: {shape: sidecar, configMap: dreamd}' >"$parent/values.yaml"
cat >"$parent/templates/sidecar.yaml" <<'PATCH'
# Made from the chart by deploy/helm/component.sh.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any  # the patch's target decides the kind and the name
spec:
  template:
    metadata:
      labels:
        {{- include "dreamd.podLabels" .Subcharts.dreamd | nindent 8 }}
    spec:
      initContainers:
        {{- include "dreamd.sidecar" .Subcharts.dreamd | nindent 8 }}
      volumes:
        {{- include "dreamd.volumes" .Subcharts.dreamd | nindent 8 }}
PATCH
patch=$(helm template "$parent" "$@")
printf '%s\n' "$patch" | sed '/^---$/d; /^# Source: /d'
