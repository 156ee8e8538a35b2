# Three replicas that share their sessions in your PostgreSQL. It needs the Secrets `dreamd` and `agent`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
components:
  - ../agent
  - ../../sidecar
images:
  - {name: dreamd, newName: dreamd, newTag: 0.2.0}  # where you pushed the image
