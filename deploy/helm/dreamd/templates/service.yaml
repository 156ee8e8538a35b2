{{- if eq .Values.shape "shared" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "dreamd.metadata" . | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "dreamd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc}
    - {name: proxy, port: {{ .Values.ports.proxy }}, targetPort: proxy}
{{- end }}
