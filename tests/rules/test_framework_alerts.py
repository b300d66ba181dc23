import pytest

from tests.rules import promtool
from tests.rules.promtool import expect
from tests.support.prometheus import RULES

# Values on both sides of every threshold, and the one tier that each belongs to.
TIERS = {
    ("Utilization", "kv_usage_ratio"): {
        None: [0.69],
        "info": [0.70, 0.84],
        "warning": [0.85, 0.95],
        "critical": [0.96],
    },
    ("HitRate", "prefix_hit_ratio"): {None: [0.81], "info": [0.60, 0.80], "warning": [0, 0.59]},
    ("EvictionRate", "eviction_ratio"): {
        None: [0.04],
        "info": [0.05, 0.09],
        "warning": [0.10, 0.25],
        "critical": [0.26],
    },
    ("Efficiency", "cache_efficiency_ratio"): {None: [0.80], "warning": [0.60, 0.79], "critical": [0, 0.59]},
    ("Throughput", "throughput_ratio"): {None: [0.5], "critical": [0.49]},
}


@pytest.mark.parametrize("major", [2, 3])
def test_each_value_falls_in_the_frameworks_tier(major):
    inputs, expected = {}, []
    for (alert, metric), tiers in TIERS.items():
        for severity, values in tiers.items():
            for value in values:
                inputs[f'kvgauge_{metric}{{instance="{value}"}}'] = f"{value}x4"
                labels = {"alertname": f"KVGaugeFramework{alert}", "severity": severity, "instance": str(value)}
                expected += [(labels, 1)] if severity else []
    firing = 'count by (alertname, severity, instance) (ALERTS{alertstate="firing"})'
    checks = [expect(firing, 15), expect(firing, 60, expected)]
    promtool.run(major, inputs, checks, rule_files=[RULES / "framework-alerts.yaml"])
