"""`kvgauge inject`: Kubernetes manifests in, and the same out with the sidecar beside every engine.

manifests.py reads and edits the YAML. pods.py and kserve.py find the pods in it, containers.py and shell.py find
the commands that those run, and sidecar.py makes the container that injector.py adds.
"""
