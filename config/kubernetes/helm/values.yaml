# Made from config/kubernetes/sidecar/patch.yaml by `scripts/test --update`.
extraContainers:
- name: kvgauge
  image: registry.example.com/kvgauge:latest
  imagePullPolicy: IfNotPresent
  env:
  - name: KVGAUGE_ENGINE_URL
    value: http://127.0.0.1:8000
  ports:
  - name: kvgauge
    containerPort: 9488
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 512Mi
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities:
      drop:
      - ALL
    seccompProfile:
      type: RuntimeDefault
