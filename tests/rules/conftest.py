import re

import pytest
import yaml

from tests.support.prometheus import RULE_FILES


@pytest.fixture(scope="session")
def alert_rules(tmp_path_factory):
    """A rule file for tests of when alerts fire. It leaves out what only dashboards and texts read, to save time."""
    groups = [group for file in RULE_FILES for group in yaml.safe_load(file.read_text())["groups"]]
    needed = set()
    for group in reversed(groups):
        kept = []
        for rule in reversed(group["rules"]):
            if "alert" in rule or rule["record"] in needed:
                needed.update(re.findall(r"[\w:]+", rule["expr"]))
                kept.insert(0, rule | ({"annotations": {}} if "alert" in rule else {}))
        group["rules"] = kept
    file = tmp_path_factory.mktemp("rules") / "alerts.yaml"
    file.write_text(yaml.safe_dump({"groups": [group for group in groups if group["rules"]]}))
    return file
