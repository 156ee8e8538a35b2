{{/* The fields of dreamd's container that both shapes have. */}}
{{- define "dreamd.container" -}}
{{- include "dreamd.checkValues" . -}}
{{- $isShared := eq .Values.shape "shared" -}}
name: dreamd
image: {{ printf "%s:%s" .Values.image.repository (include "dreamd.text" (.Values.image.tag | default .Chart.AppVersion)) | quote }}
command:
  - sh
  - -ec
  - |
    {{- include "dreamd.startScript" . | nindent 4 }}
  - dreamd
# Probes and scrapes dial the pod's address. IPv6 needs the brackets, and IPv4 may have them.
args: [serve, "--ops-listen=[$(POD_IP)]:{{ .Values.ports.ops }}"]
ports:
  - {name: dreamd-ops, containerPort: {{ .Values.ports.ops }}}
  {{- if $isShared }}
  - {name: grpc, containerPort: {{ .Values.ports.grpc }}}
  - {name: proxy, containerPort: {{ .Values.ports.proxy }}}
  {{- end }}
{{- with .Values.configMap }}
envFrom:
  - configMapRef: {name: {{ quote . }}, optional: true}
{{- end }}
env:
  - name: POD_IP
    valueFrom:
      fieldRef: {fieldPath: status.podIP}
  {{- if .Values.sidecar.sqliteVolume }}
  - {name: DREAMD_STORE, value: /data/dreamd.db}
  {{- else }}
  - name: DREAMD_STORE  # required, so that no pod starts on a store that dies with it
    valueFrom:
      secretKeyRef: {name: {{ quote .Values.secret }}, key: store}
  {{- end }}
  - name: OPENAI_API_KEY
    valueFrom:
      secretKeyRef: {name: {{ quote .Values.secret }}, key: model-key, optional: true}
  {{- if $isShared }}
  - name: POD_IPS
    valueFrom:
      fieldRef: {fieldPath: status.podIPs}
  - {name: DREAMD_TENANTS_FILE, value: /etc/dreamd/tenants/tenants}
  {{- if .Values.shared.tlsSecret }}
  - {name: DREAMD_TLS_CERT, value: /etc/dreamd/tls/tls.crt}
  - {name: DREAMD_TLS_KEY, value: /etc/dreamd/tls/tls.key}
  {{- end }}
  {{- end }}
  {{- range $name, $value := .Values.settings }}
  {{- if not (kindIs "invalid" $value) }}
  {{- /* Kubernetes would expand $(NAME), and reads $$ as $. */}}
  - {name: {{ quote $name }}, value: {{ include "dreamd.text" $value | replace "$" "$$" | toJson }}}
  {{- end }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
# Neither probe asks the store: dreamd keeps trying it, the proxy forwards meanwhile, and a restart would mend nothing.
startupProbe:
  httpGet: {path: /healthz, port: dreamd-ops}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: dreamd-ops}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  - {name: dreamd-tmp, mountPath: /tmp}
  {{- with .Values.sidecar.sqliteVolume }}
  - {name: {{ quote . }}, mountPath: /data}
  {{- end }}
  {{- if or .Values.privateCA.configMap .Values.privateCA.secret }}
  - {name: dreamd-ca, mountPath: /etc/dreamd/ca, readOnly: true}
  {{- end }}
  {{- if $isShared }}
  # Not by subPath, which would never see a changed token.
  - {name: dreamd-tenants, mountPath: /etc/dreamd/tenants, readOnly: true}
  {{- if .Values.shared.tlsSecret }}
  - {name: dreamd-tls, mountPath: /etc/dreamd/tls, readOnly: true}
  {{- end }}
  {{- end }}
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Sets the variables that depend on what is known only inside the pod, and then becomes dreamd. */}}
{{- define "dreamd.startScript" -}}
{{- if eq .Values.shape "shared" -}}
case $POD_IPS in *:*) host='[::]' ;; *) host=0.0.0.0 ;; esac
{{- else -}}
host=127.0.0.1  # only this pod can reach it
{{- end }}
export DREAMD_LISTEN="${DREAMD_LISTEN:-$host:{{ .Values.ports.grpc }}}"
if [ -n "$DREAMD_OPENAI_UPSTREAM$DREAMD_ANTHROPIC_UPSTREAM" ]; then
  export DREAMD_PROXY_LISTEN="${DREAMD_PROXY_LISTEN:-$host:{{ .Values.ports.proxy }}}"
fi
{{- if or .Values.privateCA.configMap .Values.privateCA.secret }}
# SSL_CERT_FILE replaces the public authorities, so it gets those too.
public=$(python -c 'import ssl; print(ssl.get_default_verify_paths().cafile or "/dev/null")')
cat "$public" /etc/dreamd/ca/ca.crt >/tmp/authorities.pem
export SSL_CERT_FILE=/tmp/authorities.pem
{{- end }}
exec "$0" "$@"
{{- end }}

{{/* The pod's volumes that the container mounts, as list items. */}}
{{- define "dreamd.volumes" -}}
- name: dreamd-tmp
  emptyDir: {}
{{- with .Values.privateCA }}
{{- if or .configMap .secret }}
- name: dreamd-ca
  {{- if .configMap }}
  configMap:
    name: {{ quote .configMap }}
  {{- else }}
  secret:
    secretName: {{ quote .secret }}
  {{- end }}
    items: [{key: {{ quote .key }}, path: ca.crt}]
{{- end }}
{{- end }}
{{- if eq .Values.shape "shared" }}
- name: dreamd-tenants
  secret:
    secretName: {{ quote .Values.secret }}
    items: [{key: tenants, path: tenants}]
{{- with .Values.shared.tlsSecret }}
- name: dreamd-tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end }}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "dreamd.podLabels" -}}
dreamd/sidecar: "true"  # for the PodMonitor
{{- end }}

{{/* The container as an item of your pod's initContainers. */}}
{{- define "dreamd.sidecar" -}}
{{- if ne .Values.shape "sidecar" }}
{{- fail "to include dreamd.sidecar, set dreamd's `shape` to sidecar, and pass .Subcharts.dreamd" }}
{{- end -}}
- {{ include "dreamd.container" . | indent 2 | trim }}
  # A native sidecar starts before the agent and stops after it. It has no readiness probe, which would gate the pod.
  restartPolicy: Always
{{- end }}
