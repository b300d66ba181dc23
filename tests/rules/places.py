"""The labels of a story's pods in each way of running kvgauge. The story's name keeps it apart from the others."""


def in_kubernetes(story, number, workload="llama"):
    pod = f"{workload}-7d9f8c6b{number}-x2k4{number}"  # a Deployment's
    return {"job": "kvgauge", "namespace": story, "pod": pod, "instance": f"10.0.0.{number}:9488"}


def fed_by_prometheus(story, number, workload="llama"):
    pod = f"{workload}-{number}"  # a StatefulSet's
    return {"job": "kvgauge", "namespace": story, "pod": pod, "instance": f"10.0.0.{number}:8000"}


def on_hosts(story, number, workload=None):
    return {"job": f"kvgauge: {story}", "instance": f"host-{number}:9488"}


def read_by_one_sidecar(story, number, workload=None):
    return {"job": f"kvgauge: {story}", "instance": "monitor:9488", "host": f"host-{number}"}
