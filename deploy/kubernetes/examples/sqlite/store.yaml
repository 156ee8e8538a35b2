apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  template:
    spec:
      initContainers:
        - name: dreamd
          env:
            - {name: DREAMD_STORE, value: /data/dreamd.db, valueFrom: null}
          volumeMounts:
            - {name: sessions, mountPath: /data}
