"""`kvgauge plan`: KV memory, requests and replicas for a model and a load."""

import argparse
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Group, RenderableType

from kvgauge import settings
from kvgauge.assessment import Assessment
from kvgauge.commands.sources import is_url
from kvgauge.errors import UsageError
from kvgauge.outputs.terminal.text import show
from kvgauge.planning import flags
from kvgauge.planning.gpus import Budget
from kvgauge.planning.growth import grow, with_measured_load
from kvgauge.planning.growth_report import describe_growth
from kvgauge.planning.memory.cache import BLOCK_SIZES, Cache
from kvgauge.planning.memory.demand import Factors, Requests
from kvgauge.planning.models.architecture import Architecture, Attention
from kvgauge.planning.sizing import Question, size
from kvgauge.planning.sizing_report import describe_sizing
from kvgauge.sources.checkpoint import load_architecture, weights_bytes


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_flags(parser)


def run(options: argparse.Namespace) -> None:
    flags.check(options)
    source = getattr(options, "from")
    question = _question(options) if flags.asks_about_a_model(options) or not source else None
    document: dict[str, Any] = {}
    parts: list[RenderableType] = []
    if source:
        growths = grow(_assessments(source, options), options.traffic, options.replicas, options.headroom)
        document["growth"] = growths
        parts += [part for growth in growths for part in describe_growth(growth)]
        question = question and with_measured_load(question, growths)
    if question:
        sizing = size(question)
        document |= msgspec.to_builtins(sizing)
        parts += describe_sizing(sizing)
    if options.format == "json":
        print(msgspec.json.format(msgspec.json.encode(document).decode()))
    else:
        show(Group(*[line for part in parts for line in ("", part)][1:]))


def _assessments(source: str, options: argparse.Namespace) -> Iterable[Assessment]:
    # The adapters and the HTTP stack take longer to load than a plan takes.
    if is_url(source):
        from kvgauge.planning.watching import watch

        return watch(source, options.duration, settings.load(options))
    from kvgauge.pipeline import Monitor
    from kvgauge.sources.recording import read_recording

    return map(Monitor(Path(source).name, settings.load(options)).observe, read_recording(Path(source)))


def _question(options: argparse.Namespace) -> Question:
    requests, model = _requests(options), _model(options)
    dtype = model.kv_dtype if options.kv_dtype == "auto" else options.kv_dtype
    block_size = options.block_size or BLOCK_SIZES[options.engine]
    return Question(
        cache=Cache(model, dtype, options.tensor_parallel, block_size, options.engine),
        factors=Factors(options.compression, options.sharing, options.headroom),
        requests=requests,
        # Little's law. Rounding first keeps 1.1 x 10 from becoming 12.
        concurrency=max(1, math.ceil(round(options.rate * options.latency, 6)))
        if options.rate
        else options.concurrency,
        kv_memory=options.kv_memory,
        gpu=None if options.gpu is None else _budget(options),
        tiers={name: room for name, room in (("host", options.host_memory), ("disk", options.disk)) if room},
    )


def _model(options: argparse.Namespace) -> Architecture:
    shape = (options.layers, options.kv_heads, options.head_dim)
    if options.model and not any(shape):
        return load_architecture(options.model)
    if options.model or not all(shape):
        raise UsageError("name the model: give either --model, or all of --layers, --kv-heads and --head-dim")
    return Architecture(
        "from flags", (Attention(options.kv_heads, options.head_dim, options.head_dim),) * options.layers
    )


def _requests(options: argparse.Namespace) -> Requests | None:
    if options.context is None:
        return None
    requests = Requests(options.context, options.output_tokens or 0, options.shared_prefix or 0, options.prefixes or 1)
    prompt = min(requests.contexts) - requests.output_tokens
    if prompt <= requests.shared_prefix:
        raise UsageError("each --context must be longer than --shared-prefix and --output-tokens together")
    return requests


def _budget(options: argparse.Namespace) -> Budget:
    weights = options.weights or (options.model and weights_bytes(options.model))
    if not weights:
        raise UsageError("--gpu needs --weights: parameters x bytes each, so 16GB for 8 billion in 16 bits")
    return Budget(options.gpu, options.gpu_utilization, weights // options.tensor_parallel, options.overhead)
