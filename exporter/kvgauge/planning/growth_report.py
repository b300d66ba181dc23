"""The answer to "what if traffic grows", as a person reads it."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kvgauge.diagnosis.words import count
from kvgauge.outputs.terminal.text import printable
from kvgauge.planning.growth import Growth, Observed

_LIMITS = {
    "kv": "The KV pool binds first: more KV memory, fp8 KV or shorter contexts would also help.",
    "prefill": "Prefill binds first: more KV memory will not help; sharing prefixes would.",
    "slots": "The limit on running requests binds first: raising it would also help, if latency allows.",
}


def describe_growth(growth: Growth) -> Iterator[RenderableType]:
    observed = growth.observed
    about = "" if observed.capacity_learned else "about "
    fewest = growth.replicas_to_keep_up
    without_headroom = f" ({fewest:,} would keep up, with less headroom)" if fewest < growth.replicas else ""
    answers = [
        f"At {growth.traffic:g}x the traffic, run {count(growth.replicas, 'replica')}{without_headroom}.",
        f"On {count(growth.replicas_now, 'replica')}, as now, the load would go from {about}{observed.load:.2f} "
        f"to {growth.load:.2f} of capacity.",
        _LIMITS.get(observed.limit or "", "This engine does not show which limit binds first."),
    ]
    yield Text("\n".join(answers), style="bold")
    facts = Table.grid(padding=(0, 2))
    name = printable(growth.model) or "not named"
    facts.add_row("Model", name if growth.role == "unified" else f"{name}, {growth.role} workers")
    facts.add_row("Busiest stretch", f"{observed.start_seconds:,.0f} s to {observed.end_seconds:,.0f} s")
    for label, value, form in _facts(observed):
        facts.add_row(label, "unknown" if value is None else form.format(value))
    yield facts
    if not observed.capacity_learned:
        yield Text(
            "Note: Capacity and the first limit are estimated from timings, and learned only while a queue stands. "
            "Before you buy, plan from a recording of an overload or a load test."
        )
    if observed.slots is None and observed.limit != "slots":
        yield Text("Note: The limit on running requests is not known. If you have set one, pass --max-concurrency.")


def _facts(observed: Observed) -> list[tuple[str, float | None, str]]:
    source = "learned from a standing queue" if observed.capacity_learned else "estimated"
    return [
        ("Arrivals", observed.arrivals_per_second, "{:,.2f} requests/s"),
        ("Capacity", observed.capacity_per_second, f"{{:,.2f}} requests/s, {source}"),
        ("Prompt", observed.prompt_tokens, "{:,.0f} tokens"),
        ("Prefix hits", observed.hit_ratio, "{:.0%} of prompt tokens"),
        ("Output", observed.output_tokens, "{:,.0f} tokens"),
        ("Running", observed.running, "{:,.1f} requests"),
        ("KV pool holds", observed.requests_in_pool, "{:,.0f} such requests"),
        ("Slots", observed.slots, "{:,.0f} requests"),
        ("Prefill takes", observed.prefill_share, "{:.0%} of the engine's time at full load"),
    ]
