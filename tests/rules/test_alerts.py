import pytest

from tests.rules import promtool, stories
from tests.rules.promtool import expect, pod, scraped
from tests.support.prometheus import RULE_FILES, RULES, rules

pytestmark = pytest.mark.parametrize("major", [2, 3])


def in_kubernetes(story, number):
    return {"job": "kvgauge", "namespace": story, "pod": f"pod-{number}", "instance": f"10.0.0.{number}:9488"}


def on_hosts(story, number):
    return {"job": f"kvgauge: {story}", "instance": f"host-{number}:9488"}


def tell(major, told, place, minutes, interval, every):
    """Runs the stories side by side, with the same model name and addresses: none may leak into another."""
    inputs, checks = {}, []
    for name, story in told.items():
        for number, timeline in enumerate(story.pods):
            inputs |= scraped(timeline, place(name, number), interval, minutes)
        labels = place(name, 0)
        firing = f'alertstate="firing",job="{labels["job"]}",namespace="{labels.get("namespace", "")}"'
        ever = [({"alertname": f"KVGauge{alert}"}, 1) for alert in story.alerts]
        checks.append(expect(f"group by (alertname) (max_over_time(ALERTS{{{firing}}}[1d]))", minutes * 60, ever))
        for alert, (silent_until, firing_at) in story.alerts.items():
            selector = f'ALERTS{{{firing},alertname="KVGauge{alert}"}}'
            checks.append(expect(f"max_over_time({selector}[1d])", silent_until * 60))
            checks.append(expect(f"group({selector})", firing_at * 60, [({}, 1)]))
    promtool.run(major, inputs, checks, interval=interval, every=every)


@pytest.mark.parametrize("interval", [5, 15, 30])
def test_alerts_fire_and_their_look_alikes_stay_silent(major, interval):
    tell(major, stories.SHORT | stories.KUBERNETES, in_kubernetes, stories.SHORT_MINUTES, interval, every=15)


def test_alerts_need_only_job_and_instance(major):
    tell(major, stories.SHORT, on_hosts, stories.SHORT_MINUTES, interval=15, every=15)


def test_alerts_that_compare_with_the_past(major):
    tell(major, stories.LONG, in_kubernetes, stories.LONG_MINUTES, interval=30, every=60)


def test_a_hit_rate_that_dips_every_day_is_reported_only_on_the_first(major):
    inputs = {
        "model:kvgauge_prefix_hit:ratio_rate10m": "0.8x11 0.2x11 0.8x275 0.2x11",
        "model:kvgauge_prefix_hit:ratio_rate6h": "0.8x311",
        "model:kvgauge_prefix_query_tokens:rate2m": "1000x311",
    }
    dropped = 'group(ALERTS{alertname="KVGaugeHitRateDropped"})'
    checks = [expect(dropped, 1.5 * 3600, [({}, 1)]), expect(dropped, 25.5 * 3600)]
    promtool.run(major, inputs, checks, interval=300, every=300, rule_files=[RULES / "alerts.yaml"])


def test_a_page_outlasts_the_warnings_that_it_inhibits(major):
    bad = stories.OVERLOADED | {"cause": "kv", "load": 4, "preemption_rate": 1, "storm": True}
    timeline = pod((1, bad), (20, stories.WELL | {"preemption_rate": 0, "storm": False}))
    warnings = 'ALERTS{alertstate="firing",severity!="critical"}'
    uncovered = f'{warnings} unless on (model) ALERTS{{alertstate="firing",severity="critical"}}'
    checks = [
        expect(f"count({warnings})", 19 * 60, [({}, 5)]),
        expect(f"max_over_time(({uncovered})[20m:15s])", 30 * 60),
        expect("ALERTS", 30 * 60),
    ]
    promtool.run(major, scraped(timeline, in_kubernetes("llm", 0), 15, 30), checks)


@pytest.mark.parametrize(("place", "name"), [(in_kubernetes, "pod-0"), (on_hosts, "host-0:9488")])
def test_the_text_names_the_pod_and_the_cause(major, place, name):
    model = 'org/a"b\\c'
    labels = place("llm", 0)
    inputs = scraped(pod((4, {"cause": "slots"}), model=model, **stories.OVERLOADED), labels, 15, 7)
    inputs |= scraped(pod(model="other"), place("llm", 1), 15, 7)
    by_name = {rule.get("alert"): rule for rule in rules(*RULE_FILES)}

    def alert(alertname, minute, labels, description):
        rule = by_name[alertname]
        expected = {
            "exp_labels": labels | rule["labels"] | {"model": model, "role": "unified"},
            "exp_annotations": rule["annotations"] | {"description": description},
        }
        return {"alertname": alertname, "eval_time": f"{minute}m", "exp_alerts": [expected]}

    harm = "is delaying or refusing requests. Bottleneck:"
    whole_model = {label: value for label, value in labels.items() if label in ("job", "namespace")}
    alerts = [
        alert("KVGaugePodSaturated", 1, labels, f"{name} ({model}) {harm} prefill."),
        alert("KVGaugeModelOverloaded", 7, whole_model, f"{model} (unified) {harm} slots."),
    ]
    promtool.run(major, inputs, alerts=alerts)
