# Made from the chart by deploy/helm/component.sh.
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
          image: "dreamd:0.2.0"
          command:
            - sh
            - -ec
            - |
              host=127.0.0.1  # only this pod can reach it
              export DREAMD_LISTEN="${DREAMD_LISTEN:-$host:50051}"
              if [ -n "$DREAMD_OPENAI_UPSTREAM$DREAMD_ANTHROPIC_UPSTREAM" ]; then
                export DREAMD_PROXY_LISTEN="${DREAMD_PROXY_LISTEN:-$host:8787}"
              fi
              exec "$0" "$@"
            - dreamd
          # Probes and scrapes dial the pod's address. IPv6 needs the brackets, and IPv4 may have them.
          args: [serve, "--ops-listen=[$(POD_IP)]:9464"]
          ports:
            - {name: dreamd-ops, containerPort: 9464}
          envFrom:
            - configMapRef: {name: "dreamd", optional: true}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: DREAMD_STORE  # required, so that no pod starts on a store that dies with it
              valueFrom:
                secretKeyRef: {name: "dreamd", key: store}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: "dreamd", key: model-key, optional: true}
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
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 448Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 10001
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: dreamd-tmp, mountPath: /tmp}
          # A native sidecar starts before the agent and stops after it. It has no readiness probe, which would gate the pod.
          restartPolicy: Always
      volumes:
        - name: dreamd-tmp
          emptyDir: {}
