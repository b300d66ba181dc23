"""The manual against the code."""

import re

import pytest

from kvgauge.settings import Settings
from tests.support.places import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
