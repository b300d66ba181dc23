import pytest

from tests.rules import promtool, stories
from tests.rules.places import fed_by_prometheus, in_kubernetes, on_hosts, read_by_one_sidecar
from tests.rules.promtool import expect, pod, scraped
from tests.support.prometheus import RULES

on_both = pytest.mark.parametrize("major", [2, 3])


def tell(major, rules, told, minutes, interval, every=15):
    """Runs the stories side by side, with the same model name and addresses: none may leak into another.

    `told` maps each way of running kvgauge to its stories.
    """
    inputs, checks = {}, []
    for place, name, story in ((place, *each) for place, some in told.items() for each in some.items()):
        for number, timeline in enumerate(story.pods):
            series = scraped(timeline, place(name, number, timeline[0][1].workload), interval, minutes)
            is_target = place in (in_kubernetes, on_hosts)
            inputs |= {key: values for key, values in series.items() if is_target or not key.startswith("up{")}
        labels = place(name, 0)
        firing = f'alertstate="firing",job="{labels["job"]}",namespace="{labels.get("namespace", "")}"'
        ever = [({"alertname": f"KVGauge{alert}"}, 1) for alert in story.alerts]
        checks.append(expect(f"group by (alertname) (max_over_time(ALERTS{{{firing}}}[1d]))", minutes * 60, ever))
        for alert, (silent_until, firing_at) in story.alerts.items():
            selector = f'ALERTS{{{firing},alertname="KVGauge{alert}"}}'
            checks.append(expect(f"max_over_time({selector}[1d])", silent_until * 60))
            checks.append(expect(f"group({selector})", firing_at * 60, [({}, 1)]))
    promtool.run(major, inputs, checks, interval=interval, every=every, rule_files=[rules])


@pytest.mark.parametrize(("major", "interval"), [(2, 30), (3, 5)])
def test_alerts_fire_and_their_look_alikes_stay_silent(alert_rules, major, interval):
    told = {in_kubernetes: stories.SHORT | stories.SIDECARS | stories.ROLLOUTS | stories.KUBERNETES}
    tell(major, alert_rules, told, stories.SHORT_MINUTES, interval)


def test_a_kvgauge_fed_by_prometheus_gives_the_same_alerts(alert_rules):
    told = {fed_by_prometheus: stories.SHORT | stories.ROLLOUTS}
    tell(3, alert_rules, told, stories.SHORT_MINUTES, interval=15)


def test_alerts_need_no_labels_from_kubernetes(alert_rules):
    # Only where a model has several replicas can one host be taken for another.
    several = {name: story for name, story in stories.SHORT.items() if len(story.pods) > 1}
    told = {read_by_one_sidecar: several, on_hosts: stories.SIDECARS}
    tell(3, alert_rules, told, stories.SHORT_MINUTES, interval=30)


@on_both
def test_alerts_that_compare_with_the_past(alert_rules, major):
    tell(major, alert_rules, {in_kubernetes: stories.LONG}, stories.LONG_MINUTES, interval=60, every=60)


@on_both
def test_an_unreadable_prometheus_is_one_warning_and_no_model_is_called_down(major):
    inputs = scraped(pod((2, stories.GONE)), fed_by_prometheus("llm", 0), 60, 10)
    inputs |= {'kvgauge_prometheus_up{job="kvgauge"}': "1 1 0x8"}
    checks = [expect("group by (alertname) (ALERTS)", 600, [({"alertname": "KVGaugePrometheusUnreadable"}, 1)])]
    promtool.run(major, inputs, checks, interval=60, every=60)


@on_both
def test_a_hit_rate_that_dips_every_day_is_reported_only_on_the_first(major):
    inputs = {
        "model:kvgauge_prefix_hit:ratio_rate10m": "0.8x11 0.2x11 0.8x275 0.2x11",
        "model:kvgauge_prefix_hit:ratio_rate6h": "0.8x311",
        "model:kvgauge_prefix_query_tokens:rate2m": "1000x311",
    }
    dropped = 'group(ALERTS{alertname="KVGaugeHitRateDropped"})'
    checks = [expect(dropped, 1.5 * 3600, [({}, 1)]), expect(dropped, 25.5 * 3600)]
    promtool.run(major, inputs, checks, interval=300, every=300, rule_files=[RULES / "alerts.yaml"])


@on_both
def test_a_page_outlasts_the_warnings_that_it_inhibits(alert_rules, major):
    bad = stories.OVERLOADED | {"cause": "kv", "load": 4, "preemption_rate": 1, "storm": True}
    timeline = pod((1, bad), (20, stories.WELL | {"preemption_rate": 0, "storm": False}))
    warnings = 'ALERTS{alertstate="firing",severity!="critical"}'
    uncovered = f'{warnings} unless on (model) ALERTS{{alertstate="firing",severity="critical"}}'
    checks = [
        expect(f"count({warnings})", 19 * 60, [({}, 5)]),
        expect(f"max_over_time(({uncovered})[20m:15s])", 30 * 60),
        expect("ALERTS", 30 * 60),
    ]
    promtool.run(major, scraped(timeline, in_kubernetes("llm", 0), 15, 30), checks, rule_files=[alert_rules])
