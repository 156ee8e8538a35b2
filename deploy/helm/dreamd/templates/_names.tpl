{{/* The name of the shared shape's objects. */}}
{{- define "dreamd.name" -}}
{{ ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "dreamd.selector" -}}
app.kubernetes.io/name: {{ quote .Chart.Name }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "dreamd.metadata" -}}
name: {{ include "dreamd.name" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "dreamd.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
