"""States in words. PromQL gives only numbers, so each state is a code that a scale turns back into its word."""

from grafana.generator.scales import NEAR_LIMIT, TEAL, Scale
from grafana.generator.selection import MODEL_LABELS, MODELS, of_models

# Mildest first, so that sorting by code puts the worst on top.
_STATES = {
    "asleep": "blue",
    "ok": "green",
    "near limit": "yellow",
    "unreadable": "yellow",
    "replica down": "orange",
    "recovering": "orange",
    "saturated": "orange",
    "overloaded": "red",
    "stalled": "red",
    "not started": "red",
    "down": "red",
}
_CAUSES = {"kv": "purple", "prefill": "orange", "slots": "blue", "adapters": TEAL, "decode": "yellow", "stall": "red"}
_BITS = {cause: 2**position for position, cause in enumerate(_CAUSES)}


def _causes_in(code: int) -> tuple[str, str]:
    causes = [cause for cause, bit in _BITS.items() if code & bit]
    return (", ".join(causes), _CAUSES[causes[-1]]) if causes else ("none", "green")


STATE = Scale("none", words=dict(enumerate(_STATES.items())), filled=True)
BOTTLENECK = Scale("none", words={code: _causes_in(code) for code in range(2 ** len(_CAUSES))})


def _first_of(labels: str, conditions: dict[str, str]) -> str:
    codes = list(_STATES)
    return "\nor ".join(f"{codes.index(state)} * group by ({labels}) ({test})" for state, test in conditions.items())


def model_state() -> str:
    return _first_of(
        MODEL_LABELS,
        {
            "down": f"{of_models('serving:bool')} == 0",
            "stalled": f"{of_models('stalled_replicas:sum')} > 0",
            "overloaded": f"{of_models('harmed:bool')} == 1",
            "saturated": f"{of_models('overloaded_replicas:sum')} > 0",
            "recovering": of_models("bottleneck_replicas:sum", 'cause="stall"') + " > 0",
            "replica down": f"{of_models('replicas_down:count')} > 0",
            "near limit": f"{of_models('saturation:ratio')} >= {NEAR_LIMIT}",
            "ok": f"{of_models('saturated_replicas:sum')} == 0 and {of_models('replicas:count')}",
            "asleep": f"kvgauge_engine_sleeping{{{MODELS}}} == 1",
            "unreadable": f"{of_models('serving:bool')} == 1",
        },
    )


def replica_state(matchers: str, labels: str, not_serving: dict[str, str]) -> str:
    return _first_of(
        labels,
        not_serving
        | {
            "asleep": f"kvgauge_engine_sleeping{{{matchers}}} == 1",
            "stalled": f"kvgauge_engine_stalled{{{matchers}}} == 1",
            "recovering": f'kvgauge_bottleneck{{{matchers}, cause="stall"}} == 1',
            "saturated": f"kvgauge_saturated{{{matchers}}} == 1",
            "near limit": f"kvgauge_pod_saturation_ratio{{{matchers}}} >= {NEAR_LIMIT}",
            "ok": f"kvgauge_saturated{{{matchers}}} == 0",
        },
    )


def bottleneck(metric: str, matchers: str, labels: str) -> str:
    """One bit for each cause, since replicas or ranks can have different bottlenecks at once."""
    bits = (
        f'{bit} * sgn(max by ({labels}, cause) ({metric}{{{matchers}, cause="{cause}"}}))'
        for cause, bit in _BITS.items()
    )
    return f"sum by ({labels}) (\n" + "\nor ".join(bits) + "\n)"
