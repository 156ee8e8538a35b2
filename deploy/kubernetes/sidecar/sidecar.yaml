apiVersion: apps/v1
kind: Deployment
metadata:
  name: any  # the patch's target decides the kind and the name
spec:
  template:
    metadata:
      labels:
        dreamd/sidecar: "true"  # for the PodMonitor
    spec:
      initContainers:
        - name: dreamd
          image: dreamd:0.1.0
          restartPolicy: Always  # a native sidecar: it starts before the agent and stops after it
          # The proxy listens only if it has an upstream.
          command:
            - sh
            - -c
            - |
              if [ -n "$DREAMD_OPENAI_UPSTREAM$DREAMD_ANTHROPIC_UPSTREAM" ]; then
                export DREAMD_PROXY_LISTEN="${DREAMD_PROXY_LISTEN:-127.0.0.1:8787}"
              fi
              exec "$0" "$@"
            - dreamd
          # Only the pod can reach gRPC and the proxy. Probes and scrapes dial the pod's address.
          args: [serve, --listen=127.0.0.1:50051, --ops-listen=$(POD_IP):9464]
          ports:
            - {name: dreamd-ops, containerPort: 9464}
          envFrom:
            - configMapRef: {name: dreamd, optional: true}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: DREAMD_STORE  # required, so that no pod starts on a store that dies with it
              valueFrom:
                secretKeyRef: {name: dreamd, key: store}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: dreamd, key: model-key, optional: true}
          # No readiness probe: all replicas share the store, so its outage would take them all out of the Service.
          startupProbe:
            httpGet: {path: /readyz, port: dreamd-ops}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: dreamd-ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: throttling would stall appends whenever a checkpoint is being built.
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: dreamd-tmp, mountPath: /tmp}
      volumes:
        - name: dreamd-tmp
          emptyDir: {}
