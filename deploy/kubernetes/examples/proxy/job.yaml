apiVersion: batch/v1
kind: Job
metadata:
  name: reader
  labels:
    dreamd/sidecar: "true"
spec:
  backoffLimit: 0  # each try is billed
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reader
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: dreamd:0.2.0  # it has the OpenAI SDK, so the example needs no second image
          command: [python, /agent/reader.py, "In what order does Python look up an attribute?"]
          envFrom:
            - secretRef: {name: agent}  # AGENT_MODEL and OPENAI_API_KEY
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/v1"}  # the agent's only change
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
          configMap: {name: reader}
