apiVersion: apps/v1
kind: Deployment
metadata:
  name: DEPLOYMENT  # Kustomize ignores this name
spec:
  template:
    spec:
      initContainers:
        # No probe and no volume: a sidecar that is unready or cannot mount takes the engine out of service.
        - name: kvgauge
          image: registry.example.com/kvgauge:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always  # a native sidecar: starts before the engine and stops after it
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
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
