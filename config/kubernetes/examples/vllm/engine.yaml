apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels: {kvgauge: enabled}  # for the Kustomize component
spec:  # no "replicas", so that applying this again does not undo an autoscaler's choice
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      enableServiceLinks: false  # the Service would set VLLM_PORT, which the engine takes for its own setting
      containers:
        - name: vllm
          image: docker.io/vllm/vllm-openai:latest
          command: [vllm, serve, Qwen/Qwen3-0.6B]
          args: [--port=8000]
          ports:
            - {name: http, containerPort: 8000}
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
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
