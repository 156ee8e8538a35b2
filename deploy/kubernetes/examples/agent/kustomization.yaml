# What both examples share: the namespace, the agent's program, its container and its Service.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: dreamd-example
resources:
  - namespace.yaml
  - service.yaml
configMapGenerator:
  - name: agent
    files: [agent.py]
patches:
  - path: pod.yaml
    target:
      kind: Deployment|StatefulSet
      name: agent
