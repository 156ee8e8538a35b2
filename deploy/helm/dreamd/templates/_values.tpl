{{/* A value as a variable's text. Helm's own conversion would write 20000000 as 2e+07. */}}
{{- define "dreamd.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Refuses values that would be ignored, or would give a pod that cannot work. */}}
{{- define "dreamd.checkValues" -}}
{{- $instead := dict
  "DREAMD_LISTEN" "ports.grpc"
  "DREAMD_PROXY_LISTEN" "ports.proxy"
  "DREAMD_OPS_LISTEN" "ports.ops"
  "DREAMD_STORE" "the Secret's key `store`, or sidecar.sqliteVolume"
  "OPENAI_API_KEY" "the Secret's key `model-key`"
}}
{{- if eq .Values.shape "shared" }}
{{- $instead = merge $instead (dict
  "DREAMD_TENANTS_FILE" "the Secret's key `tenants`"
  "DREAMD_TLS_CERT" "shared.tlsSecret"
  "DREAMD_TLS_KEY" "shared.tlsSecret"
) }}
{{- if .Values.sidecar.sqliteVolume }}
{{- fail "the shared shape needs PostgreSQL; sidecar.sqliteVolume is for `shape: sidecar`" }}
{{- end }}
{{- end }}
{{- range $name, $value := $instead }}
{{- if hasKey $.Values.settings $name }}
{{- fail (printf "the chart sets %s itself; use %s" $name $value) }}
{{- end }}
{{- end }}
{{- if ne 3 (values .Values.ports | toStrings | uniq | len) }}
{{- fail "ports.grpc, ports.proxy and ports.ops must differ" }}
{{- end }}
{{- if and .Values.privateCA.configMap .Values.privateCA.secret }}
{{- fail "give privateCA.configMap or privateCA.secret, not both" }}
{{- end }}
{{- end }}
