{{- if eq .Values.shape "shared" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "dreamd.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.shared.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "dreamd.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "dreamd.selector" . | nindent 8 }}
        {{- include "dreamd.podLabels" . | nindent 8 }}
      {{- with .Values.shared.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- mergeOverwrite (include "dreamd.podDefaults" . | fromYaml) .Values.shared.podSpec | toYaml | nindent 6 }}
      containers:
        - {{ include "dreamd.container" . | indent 10 | trim }}
          # A pod joins the Service once it has reached the store, so a rollout with a bad URL stops at its first pod.
          # Then it stays: an outage would take all pods out together, and the proxy forwards without the store.
          readinessProbe:
            exec:
              command:
                - sh
                - -ec
                - |
                  [ ! -e /tmp/reached-store ] || exit 0
                  python -c 'import http.client, sys
                  ops = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]))
                  ops.request("GET", "/readyz")
                  sys.exit(ops.getresponse().status != 200 and "dreamd has not reached its store; see its log")
                  ' "$POD_IP" {{ .Values.ports.ops }}
                  touch /tmp/reached-store
            periodSeconds: 5
            timeoutSeconds: 15
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote .Values.shared.drainSeconds }}]}
      volumes:
        {{- include "dreamd.volumes" . | nindent 8 }}
{{- end }}

{{- define "dreamd.podDefaults" -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add .Values.shared.drainSeconds 10 }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "dreamd.selector" . | nindent 8 }}
{{- end }}
