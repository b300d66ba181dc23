apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: inference
resources:
  - engine.yaml
components:
  - ../../sidecar
images:
  - name: registry.example.com/kvgauge
    newName: registry.example.com/kvgauge  # where you pushed the image
    newTag: latest
