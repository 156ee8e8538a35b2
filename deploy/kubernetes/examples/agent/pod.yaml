apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  template:
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120  # the agent finishes its tasks, and then the sidecar stops
      containers:
        - name: agent
          image: dreamd:0.2.0  # it has the client and the OpenAI SDK, so the example needs no second image
          command: [python, /agent/agent.py, --host=$(POD_IP), --port=8080]
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - secretRef: {name: agent}  # AGENT_MODEL, OPENAI_API_KEY and perhaps OPENAI_BASE_URL
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: agent, mountPath: /agent, readOnly: true}
      volumes:
        - name: agent
          configMap: {name: agent}
