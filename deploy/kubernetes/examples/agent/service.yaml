apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector:
    app.kubernetes.io/name: agent
  ports:
    - {name: http, port: 80, targetPort: http}
