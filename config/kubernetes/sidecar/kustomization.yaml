# Adds the sidecar to each Deployment and StatefulSet that is labelled "kvgauge: enabled".
# Kustomize cannot tell an engine from a router, or read its port. `kvgauge inject` can.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: kvgauge=enabled
