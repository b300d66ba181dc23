# A chat model behind a router — with a comment that must survive 🙂
apiVersion: v1
kind: ConfigMap
metadata: {name: chat}
data:
  slots: "48"
  debug: "off"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  selector:
    matchLabels: {app: router}
  template:
    metadata:
      labels: {app: router}
    spec:
      containers:
      - name: router
        image: lmsysorg/sglang:latest
        command: [python3, -m, sglang_router.launch_router, --port, "8000"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      initContainers:
        # Fetches the weights.
        - name: download
          image: vllm/vllm-openai:latest
          command: [hf, download, Qwen/Qwen3-8B]
      containers:
        - name: vllm
          image: 'vllm/vllm-openai:latest'
          args: [Qwen/Qwen3-8B, --port=8200, --max-num-seqs, $(SLOTS)]
          env:
            - name: SLOTS
              valueFrom:
                configMapKeyRef: {name: chat, key: slots}
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: chat, key: api-key}
      volumes:
        - name: settings
          configMap: {name: chat, defaultMode: 0644}   # octal

---
apiVersion: apps/v1
kind: StatefulSet
metadata:
    name: code
spec:
    selector:
        matchLabels: {app: code}
    template:
        metadata:
            labels: {app: code}
        spec:
            containers:
                -   name: sglang
                    image: lmsysorg/sglang:latest
                    command: [bash, -c]
                    args:
                        - |
                          # Don't put --port 1 here.
                          PORT=31000
                          exec python3 -m sglang.launch_server --enable-metrics \
                            --port "$PORT" --disaggregation-mode prefill
    replicas: 2
