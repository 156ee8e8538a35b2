# One replica, with its sessions in SQLite on a volume. It needs the Secret `agent`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - stateful-set.yaml
components:
  - ../agent
  - ../../sidecar
patches:
  - path: store.yaml
    target: {kind: StatefulSet, name: agent}
images:
  - {name: dreamd, newName: dreamd, newTag: 0.2.0}  # where you pushed the image
