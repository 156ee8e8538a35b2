apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
  labels:
    dreamd/sidecar: "true"
spec:
  replicas: 1  # a second one would have a volume, and sessions, of its own
  serviceName: agent
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
    spec:
      securityContext:
        fsGroup: 10001  # lets dreamd's user write to the volume
        fsGroupChangePolicy: OnRootMismatch
  volumeClaimTemplates:
    - metadata:
        name: sessions
      spec:
        accessModes: [ReadWriteOnce]  # block storage: SQLite's WAL does not work on a network file system
        resources:
          requests: {storage: 10Gi}
