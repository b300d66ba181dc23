"""The commands of docs/kubernetes.md that change a cluster, run as written."""

import json
import os
import re
import subprocess
from pathlib import Path

import yaml

from tests.deploy.cluster import MANIFESTS, namespace
from tests.support.places import ROOT, program


def test_the_guide_adds_a_sidecar_and_an_autoscaler_to_a_running_deployment(cluster):
    # Names that hold the examples' own, which a careless substitution would mangle.
    names = {"IMAGE": "registry.example.com/team/kvgauge:1", "NAMESPACE": "vllm", "DEPLOYMENT": "chat-inference"}
    engine = (MANIFESTS / "examples" / "vllm" / "engine.yaml").read_text().replace("name: vllm", "name: chat-inference")
    cluster.create(namespace("vllm"), namespace("monitoring"))
    cluster.kubectl("create", "--namespace=vllm", "--filename=-", objects=yaml.safe_load_all(engine))

    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "kubernetes.md").read_text(), re.DOTALL)
    script = "".join(block for block in blocks if re.search("kubectl (apply|patch)", block))
    environment = {
        "PATH": f"{Path(program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": cluster.folder,
        "KUBECONFIG": cluster.folder / "kubeconfig",
    }
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=ROOT, env=environment | names, check=True)

    pod = cluster.everywhere("deployments")["vllm"]["spec"]["template"]["spec"]
    assert [container["image"] for container in pod["initContainers"]] == [names["IMAGE"]]
    scaler = cluster.everywhere("scaledobjects")["vllm"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == "chat-inference"
    queries = json.dumps(scaler["triggers"]).replace('\\"', "")
    assert set(re.findall(r"namespace=([\w-]+)", queries)) == {"vllm"}
    assert set(re.findall(r"pod=~([\w-]+)", queries)) == {"chat-inference-"}
    assert cluster.everywhere("podmonitors").keys() == {"monitoring"}
