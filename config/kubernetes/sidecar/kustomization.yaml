# Adds the sidecar to each Deployment of the kustomization that lists this folder under "components".
# A Deployment with the label "kvgauge: disabled" is left alone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: Deployment
      labelSelector: kvgauge!=disabled
