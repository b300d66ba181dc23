"""The manual against the code."""

import importlib
import pkgutil
import re

import pytest

import kvgauge.engines
from kvgauge.engines.adapter import Quirk
from kvgauge.outputs.catalog import ENGINE_METRICS, FOLDED_METRICS, POD_SATURATION, RANK_METRICS
from kvgauge.settings import Settings
from tests.support.places import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = "<!-- What follows is made from the code by scripts/test --update. -->\n"


def table(title, metrics, lead=""):
    def row(metric):
        labels = f"{{{','.join(metric.labels)}}}" if metric.labels else ""
        return f"| `kvgauge_{metric.name}{labels}` | {metric.type} | {metric.help} |\n"

    return f"\n## {title}\n\n{lead}| metric | type | meaning |\n|---|---|---|\n{''.join(map(row, metrics))}"


def quirks():
    names = (module.name for module in pkgutil.walk_packages(kvgauge.engines.__path__, "kvgauge.engines."))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return sorted({(value.name, value.repair) for value in values if isinstance(value, Quirk)})


def test_the_metric_reference_is_current(golden):
    page = ROOT / "docs" / "metrics.md"
    parts = [
        page.read_text().partition(GENERATED)[0] + GENERATED,
        table("Health", ENGINE_METRICS),
        *(table(title, metrics) for title, metrics in RANK_METRICS.items()),
        table("The pod", [POD_SATURATION], "It has no `target` or `rank`.\n\n"),
        table("`/metrics/pod`", FOLDED_METRICS, "One series per family, with no labels.\n\n"),
        "\n## Quirks\n\n| `quirk` | repair |\n|---|---|\n",
        *("| `{}` | {} |\n".format(name, repair.replace("*", r"\*")) for name, repair in quirks()),
    ]
    golden(page, "".join(parts))


def test_every_setting_is_documented():
    first_cells = re.findall(r"(?m)^\| (`\w[^|]*) \|", (ROOT / "docs" / "sidecar.md").read_text())
    rows = re.findall(r"\w+", " ".join(first_cells))
    assert set(rows) == set(Settings.__struct_fields__)


def test_the_readme_lists_every_page():
    assert {page.name for page in PAGES[1:]} <= set(re.findall(r"\(docs/(\S+\.md)\)", PAGES[0].read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
