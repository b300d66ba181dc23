"""The manifests that are made from other files. `scripts/test --update` rewrites them."""

import json

import pytest
import yaml

from tests.deploy.cluster import MANIFESTS
from tests.support.places import ROOT


class Dumper(yaml.SafeDumper):
    def represent_str(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


Dumper.add_representer(str, Dumper.represent_str)


def generated(source, *documents):
    header = f"# Made from {source} by `scripts/test --update`.\n"
    return header + yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, width=120)


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


@pytest.mark.parametrize(
    ("manifest", "name", "files"),
    [
        ("rules.yaml", "kvgauge", ["recording-rules", "alerts"]),
        ("framework-rules.yaml", "kvgauge-framework", ["framework-alerts"]),
    ],
)
def test_rules_are_current(golden, manifest, name, files):
    sources = [f"config/prometheus/{file}.yaml" for file in files]
    rule = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": name},
        "spec": {"groups": [group for source in sources for group in load(source)["groups"]]},
    }
    golden(MANIFESTS / "monitoring" / manifest, generated(" and ".join(sources), rule))


def test_dashboards_are_current(golden):
    config_maps = [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"kvgauge-dashboard-{path.stem}", "labels": {"grafana_dashboard": "1"}},
            # Grafana's sidecar puts every ConfigMap's files in one folder, so the names must be ours alone.
            "data": {f"kvgauge-{path.name}": json.dumps(json.loads(path.read_text()), separators=(",", ":")) + "\n"},
        }
        for path in sorted((ROOT / "grafana" / "dashboards").glob("*.json"))
    ]
    assert config_maps
    golden(MANIFESTS / "monitoring" / "dashboards.yaml", generated("grafana/dashboards", *config_maps))


def test_helm_values_are_current(golden):
    source = "config/kubernetes/sidecar/patch.yaml"
    [sidecar] = load(source)["spec"]["template"]["spec"]["initContainers"]
    del sidecar["restartPolicy"]
    golden(MANIFESTS / "helm" / "values.yaml", generated(source, {"extraContainers": [sidecar]}))


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_scaled_objects_are_current(golden, role):
    source = "config/kubernetes/autoscaling/unified.yaml"
    text = (ROOT / source).read_text().replace("vllm", f"vllm-{role}").replace('"unified"', f'"{role}"')
    golden(MANIFESTS / "autoscaling" / f"{role}.yaml", generated(source) + text)
