{{- if eq .Values.shape "shared" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "dreamd.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "dreamd.selector" . | nindent 6 }}
  policyTypes: [Ingress]  # the store and the providers go by names, which a policy cannot express
  {{- /* A rule with no peers would let everyone in, so it is left out. */}}
  ingress:
    {{- with .Values.shared.callers }}
    - ports: [{port: grpc}, {port: proxy}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.shared.scrapers }}
    - ports: [{port: dreamd-ops}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
