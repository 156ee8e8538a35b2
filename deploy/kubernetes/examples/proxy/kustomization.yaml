# An agent that has no code for dreamd, behind the sidecar's proxy. It needs the Secrets `dreamd` and `agent`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dreamd-example
resources:
  - namespace.yaml
  - job.yaml
components:
  - ../../sidecar
configMapGenerator:
  - name: reader
    files: [reader.py]
  - name: dreamd
    literals: [DREAMD_OPENAI_UPSTREAM=https://api.openai.com/v1]  # the base URL that the agent had
images:
  - {name: dreamd, newName: dreamd, newTag: 0.2.0}  # where you pushed the image
