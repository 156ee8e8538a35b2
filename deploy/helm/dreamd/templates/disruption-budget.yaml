{{- if eq .Values.shape "shared" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "dreamd.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # a pod that never became ready must not hold up a node's drain
  selector:
    matchLabels:
      {{- include "dreamd.selector" . | nindent 6 }}
{{- end }}
