apiVersion: apps/v1
kind: Deployment
metadata:
  name: sglang
  labels: {kvgauge: enabled}  # for the Kustomize component
spec:  # no "replicas", so that applying this again does not undo an autoscaler's choice
  selector:
    matchLabels: {app: sglang}
  template:
    metadata:
      labels: {app: sglang}
    spec:
      enableServiceLinks: false  # the Service would set SGLANG_PORT, which the engine takes for its own setting
      containers:
        - name: sglang
          image: docker.io/lmsysorg/sglang:latest
          command: [python3, -m, sglang.launch_server]
          args:
            - --model-path=Qwen/Qwen3-0.6B
            - --host=0.0.0.0
            - --port=30000
            - --enable-metrics  # off by default
          ports:
            - {name: http, containerPort: 30000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: sglang
spec:
  selector: {app: sglang}
  ports:
    - {name: http, port: 30000, targetPort: http}
