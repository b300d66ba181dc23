"""The Compose file. No container engine runs it, so its demo and Prometheus are started directly."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.processes import running
from tests.support import prometheus
from tests.support.places import KVGAUGE, ROOT, free_port, program
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), f"--file={ROOT}/config/compose/compose.yaml", "config", "--format=json"]
    return json.loads(subprocess.check_output(command))["services"]


def test_mounts_exist_and_ports_stay_on_the_laptop(services):
    assert (Path(services["kvgauge"]["build"]["context"]) / "Dockerfile").exists()
    for service in services.values():
        assert [mount for mount in service.get("volumes", []) if not Path(mount["source"]).exists()] == []
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}


def test_prometheus_scrapes_the_demo_and_evaluates_the_rules(services, tmp_path):
    demo = f"127.0.0.1:{free_port()}"
    mounts = {Path(mount["target"]).name: Path(mount["source"]) for mount in services["prometheus"]["volumes"]}
    config = mounts["prometheus.yml"].read_text().replace("kvgauge:9488", demo).replace("rules/", f"{mounts['rules']}/")
    arguments = [argument.replace("0.0.0.0:9488", demo) for argument in services["kvgauge"]["command"]]
    with running(KVGAUGE, *arguments, logs=tmp_path), prometheus.running(yaml.safe_load(config), major=3) as server:
        eventually(lambda: server.query('pod:kvgauge_saturation:ratio{job="kvgauge", namespace="demo", pod="demo-0"}'))
        assert server.api("rules", type="alert")["groups"]
