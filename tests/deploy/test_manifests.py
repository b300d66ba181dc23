"""Every manifest and the chart, through Kustomize and a real API server."""

import os

import pytest
import yaml

from tests.deploy.chart import EVERYTHING, render
from tests.deploy.cluster import MANIFESTS, kustomize, namespace
from tests.inject.samples import FOLDER, injected
from tests.support.places import ROOT


def load(path):
    return yaml.safe_load((MANIFESTS / path).read_text())


def pod_spec(objects, name):
    [deployment] = [item for item in objects if (item["kind"], item["metadata"]["name"]) == ("Deployment", name)]
    return deployment["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def server(cluster):
    restricted = namespace(
        "restricted",
        {"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"},
    )
    cluster.create(namespace("inference"), namespace("monitoring"), restricted)
    return cluster


@pytest.mark.parametrize(
    "path",
    [
        "examples/vllm",
        "examples/sglang",
        "monitoring",
        "monitoring/framework-rules.yaml",
        "autoscaling/unified.yaml",
        "autoscaling/prefill.yaml",
        "autoscaling/decode.yaml",
    ],
)
def test_the_api_server_accepts(server, path):
    result = server.dry_run(*(kustomize(MANIFESTS / path) if (MANIFESTS / path).is_dir() else [load(path)]))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("path", "right", "wrong"),
    [
        ("autoscaling/unified.yaml", "metricType", "metricKind"),
        ("monitoring/podmonitor.yaml", "5s", "5 seconds"),
        ("monitoring/rules.yaml", "annotations", "annotation"),
    ],
)
def test_the_custom_resources_schemas_are_enforced(server, path, right, wrong):
    result = server.dry_run(yaml.safe_load((MANIFESTS / path).read_text().replace(right, wrong)))
    assert result.returncode != 0
    assert wrong in result.stderr


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_the_api_server_accepts_the_chart_in_a_restricted_namespace(server, helm):
    objects = render(EVERYTHING, helm=helm)
    for item in objects:
        item["metadata"].setdefault("namespace", "restricted")
    result = server.dry_run(*objects)
    assert result.returncode == 0, result.stderr


def test_the_api_server_accepts_what_inject_writes(server):
    objects = injected((FOLDER / "stack.yaml").read_text())
    assert "kvgauge" in str(objects)
    result = server.dry_run(*objects)
    assert result.returncode == 0, result.stderr


def test_the_sidecar_meets_the_restricted_pod_security_standard(server):
    spec = {"containers": load("helm/values.yaml")["extraContainers"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "helm", "namespace": "restricted"}, "spec": spec}
    result = server.dry_run(pod)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_the_sidecar_reads_its_engine_and_cannot_block_it(name):
    spec = pod_spec(kustomize(MANIFESTS / "examples" / name), name)
    [engine], [sidecar] = spec["containers"], spec["initContainers"]
    url = f"http://127.0.0.1:{engine['ports'][0]['containerPort']}"
    assert sidecar["env"] == [{"name": "KVGAUGE_ENGINE_URL", "value": url}]
    assert sidecar["restartPolicy"] == "Always"
    assert not sidecar.keys() & {"startupProbe", "readinessProbe", "livenessProbe", "volumeMounts", "envFrom"}
    [endpoint] = load("monitoring/podmonitor.yaml")["spec"]["podMetricsEndpoints"]
    assert [port["name"] for port in sidecar["ports"]] == [endpoint["port"]]


def test_the_component_patches_only_labelled_workloads_and_keeps_their_init_containers(tmp_path):
    def workload(kind, name, **labels):
        spec = {"initContainers": [{"name": "download"}], "containers": [{"name": name}]}
        metadata = {"name": name, "labels": labels}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"template": {"spec": spec}}}

    mine = [
        workload("Deployment", "chat", kvgauge="enabled"),
        workload("StatefulSet", "code", kvgauge="enabled"),
        workload("Deployment", "router"),
    ]
    (tmp_path / "mine.yaml").write_text(yaml.dump_all(mine))
    component = os.path.relpath(MANIFESTS / "sidecar", tmp_path)
    (tmp_path / "kustomization.yaml").write_text(yaml.dump({"resources": ["mine.yaml"], "components": [component]}))
    found = {
        (item["kind"], item["metadata"]["name"]): [
            container["name"] for container in item["spec"]["template"]["spec"]["initContainers"]
        ]
        for item in kustomize(tmp_path)
    }
    assert found == {
        ("Deployment", "chat"): ["kvgauge", "download"],
        ("StatefulSet", "code"): ["kvgauge", "download"],
        ("Deployment", "router"): ["download"],
    }


def test_no_deployed_file_has_a_placeholder_address():
    files = [path for folder in ("config", "grafana/dashboards") for path in (ROOT / folder).rglob("*.*")]
    assert len(files) > 30
    assert [path for path in files if "example.com" in path.read_text()] == []
