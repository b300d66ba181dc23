"""The router's settings, against the page of a running sidecar."""

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.processes import fetch, running, wait_for
from tests.support.places import KVGAUGE, ROOT, free_port


def test_each_metric_that_the_router_reads_is_one_typed_series(engine_url, tmp_path):
    settings = yaml.safe_load((ROOT / "config" / "llm-d" / "endpoint-picker.yaml").read_text())
    parameters = {plugin["type"]: plugin.get("parameters") for plugin in settings["plugins"]}
    [engine] = parameters["core-metrics-extractor"]["engineConfigs"]
    names = [name for key, name in engine.items() if key.endswith("Spec")]
    names += [custom["metricSpec"] for custom in engine["customMetrics"]]

    listen = f"127.0.0.1:{free_port()}"
    with running(KVGAUGE, "serve", f"--engine-url={engine_url}", f"--listen={listen}", logs=tmp_path):
        page = wait_for(lambda: fetch(f"http://{listen}{parameters['metrics-data-source']['path']}"))

    shapes = {family.name: (family.type, len(family.samples)) for family in text_string_to_metric_families(page)}
    assert [shapes.get(name) for name in names] == [("gauge", 1)] * 4
