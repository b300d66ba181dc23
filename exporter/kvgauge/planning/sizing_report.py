"""A sizing as a person reads it: the answers first, then how they came about."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kvgauge.diagnosis.words import count
from kvgauge.planning.memory.demand import Step
from kvgauge.planning.sizes import format_bytes
from kvgauge.planning.sizing import Sizing

_ALWAYS_SHOWN = ("compression", "sharing", "headroom")


def describe_sizing(sizing: Sizing) -> Iterator[RenderableType]:
    yield Text("\n".join(_answers(sizing)), style="bold")
    yield _facts(sizing)
    if sizing.steps:
        yield _steps(sizing, sizing.steps)
    yield Text("KV memory per GPU, headroom included, by the context's length in tokens:")
    yield _concurrency_against_context(sizing)
    for note in sizing.notes:
        yield Text(f"Note: {note}")


def _table(first: str, *others: str) -> Table:
    result = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in others:
        result.add_column(heading, justify="right")
    return result


def _answers(sizing: Sizing) -> Iterator[str]:
    bound = sizing.state_bytes_per_request_per_gpu is None
    at_least, at_most = ("at least ", "at most ") if bound else ("", "")
    yield f"Each token takes {format_bytes(sizing.kv_bytes_per_token_per_gpu)} of KV memory per GPU."
    if sizing.concurrency and sizing.provisioned_bytes_per_gpu:
        yield (
            f"For {count(sizing.concurrency, 'request')} of {sizing.context_tokens:,} tokens on one replica, "
            f"provision {at_least}{format_bytes(sizing.provisioned_bytes_per_gpu)} per GPU."
        )
    if sizing.kv_memory_bytes_per_gpu is not None:
        holds = f"{format_bytes(sizing.kv_memory_bytes_per_gpu)} per GPU holds {sizing.capacity_tokens:,} tokens"
        if sizing.requests_that_fit is not None:
            holds += (
                f": {at_most}{count(sizing.requests_that_fit, 'request')} of {sizing.context_tokens:,} tokens, "
                f"or {sizing.requests_with_headroom:,} with headroom"
            )
        yield f"{holds}."
    if sizing.replicas and sizing.gpus:
        replicas = f"{count(sizing.replicas, 'replica')} ({count(sizing.gpus, 'GPU')})"
        yield f"By KV memory, this load needs {at_least}{replicas}."
    for tier in sizing.tiers:
        yield f"A {tier.name} tier of {format_bytes(tier.bytes)} adds {tier.tokens:,} cached tokens to a replica."


def _facts(sizing: Sizing) -> Table:
    facts = Table.grid(padding=(0, 2))
    facts.add_row("Model", f"{sizing.model}, KV in {sizing.kv_dtype}")
    gpus, block = count(sizing.tensor_parallel, "GPU"), count(sizing.block_size, "token")
    facts.add_row("Replica", f"{sizing.engine} on {gpus}, blocks of {block}")
    for index, layers in enumerate(sizing.attention_layers):
        window = f", window of {layers.window:,}" if layers.window else ""
        facts.add_row("" if index else "Per token", f"{count(layers.count, 'layer')} x {layers.formula}{window}")
    facts.add_row("", f"= {sizing.kv_bytes_per_token:,} B, or {sizing.kv_bytes_per_token_per_gpu:,} B on each GPU")
    if state := sizing.state_bytes_per_request_per_gpu:
        facts.add_row("Per request", f"{count(sizing.state_layers, 'state layer')}, {format_bytes(state)} on each GPU")
    if gpu := sizing.gpu:
        facts.add_row(
            "KV memory",
            f"{format_bytes(gpu.total)} x {gpu.utilization:g} - {format_bytes(gpu.weights)} of weights "
            f"- {format_bytes(gpu.overhead)} of overhead",
        )
    return facts


def _steps(sizing: Sizing, steps: list[Step]) -> Table:
    result = _table("Step", "Factor", "Memory")
    formula = f"{sizing.kv_bytes_per_token:,} B x {sizing.context_tokens:,} tokens"
    result.add_row(f"{formula} x {count(sizing.concurrency or 1, 'request')}", "", format_bytes(steps[0].bytes))
    for step in steps[1:]:
        if step.name in _ALWAYS_SHOWN or abs(step.factor - 1) > 1e-9:
            result.add_row(step.name, f"x {step.factor:.4g}", format_bytes(step.bytes))
    return result


def _concurrency_against_context(sizing: Sizing) -> Table:
    columns = sizing.table
    result = _table("Requests", *(f"{column.context_tokens:,}" for column in columns))
    for row in columns[0].bytes_per_gpu_by_concurrency:
        result.add_row(f"{row:,}", *(format_bytes(column.bytes_per_gpu_by_concurrency[row]) for column in columns))
    if sizing.kv_memory_bytes_per_gpu is not None:
        result.add_section()
        result.add_row("That fit", *(f"{column.requests_with_headroom:,}" for column in columns))
    return result
