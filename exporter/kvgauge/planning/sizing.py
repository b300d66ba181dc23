"""Answers every question about a model that the given facts allow. The result is the JSON document."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from kvgauge.planning.gpus import Budget
from kvgauge.planning.memory.cache import BYTES_PER_VALUE, Cache
from kvgauge.planning.memory.demand import Factors, Requests, Step, needed_bytes, requests_that_fit, steps
from kvgauge.planning.models.architecture import Attention, AttentionLayer

_CONTEXTS = (2048, 8192, 32768, 131072)
_CONCURRENCIES = (1, 8, 32, 128, 512)


@dataclass(frozen=True)
class Question:
    cache: Cache
    factors: Factors
    requests: Requests | None = None
    concurrency: int | None = None
    kv_memory: int | None = None
    gpu: Budget | None = None
    tiers: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Layers:
    count: int
    formula: str
    window: int | None


@dataclass(frozen=True)
class Tier:
    name: str
    bytes: int
    tokens: int


@dataclass(frozen=True)
class Column:
    """One context length in the table of concurrency against context."""

    context_tokens: int
    bytes_per_gpu_by_concurrency: dict[int, int]
    requests_with_headroom: int | None


class Sizing(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A field that the question does not determine is None, and is left out of the JSON."""

    model: str
    engine: str
    kv_dtype: str
    tensor_parallel: int
    block_size: int
    attention_layers: list[Layers]
    state_layers: int
    kv_bytes_per_token: int
    kv_bytes_per_token_per_gpu: int
    state_bytes_per_request_per_gpu: int | None = None
    factors: Factors
    gpu: Budget | None = None
    kv_memory_bytes_per_gpu: int | None = None
    capacity_tokens: int | None = None
    context_tokens: int | None = None
    requests_that_fit: int | None = None
    requests_with_headroom: int | None = None
    concurrency: int | None = None
    steps: list[Step] | None = None
    provisioned_bytes_per_gpu: int | None = None
    replicas: int | None = None
    gpus: int | None = None
    tiers: list[Tier]
    table: list[Column]
    notes: list[str]


def size(question: Question) -> Sizing:
    cache, factors, requests = question.cache, question.factors, question.requests
    memory = question.gpu.kv_memory() if question.gpu else question.kv_memory
    sizing = Sizing(
        model=cache.model.name,
        engine=cache.engine,
        kv_dtype=cache.dtype,
        tensor_parallel=cache.tensor_parallel,
        block_size=cache.block_size,
        attention_layers=[Layers(count, _formula(cache, layer), layer.window) for layer, count in cache.layers.items()],
        state_layers=cache.model.state_layers,
        kv_bytes_per_token=cache.unsplit_token_bytes,
        kv_bytes_per_token_per_gpu=cache.token_bytes,
        state_bytes_per_request_per_gpu=cache.state_bytes,
        factors=factors,
        gpu=question.gpu,
        kv_memory_bytes_per_gpu=memory,
        capacity_tokens=None if memory is None else cache.capacity_tokens(memory),
        concurrency=question.concurrency,
        # Each GPU offloads its own part, copies of heads included.
        tiers=[
            Tier(name, room, cache.capacity_tokens(room // cache.tensor_parallel))
            for name, room in question.tiers.items()
        ],
        table=list(_table(question, memory)),
        notes=[*cache.model.notes, *_notes(question, memory)],
    )
    if requests is None:
        return sizing
    sizing.context_tokens = round(requests.mean(float))
    sizing.steps = steps(cache, requests, question.concurrency or 1, factors)
    if question.concurrency:
        sizing.provisioned_bytes_per_gpu = sizing.steps[-1].bytes
    if memory is not None:
        sizing.requests_that_fit = requests_that_fit(cache, requests, memory, replace(factors, headroom=1))
        sizing.requests_with_headroom = requests_that_fit(cache, requests, memory, factors)
        if question.concurrency and sizing.requests_that_fit and _longest_fits(question, requests, memory):
            # A request that fits only without headroom still runs, on a replica of its own.
            sizing.replicas = math.ceil(question.concurrency / max(sizing.requests_with_headroom, 1))
            sizing.gpus = sizing.replicas * cache.tensor_parallel
    return sizing


def _formula(cache: Cache, layer: AttentionLayer) -> str:
    value = f"{BYTES_PER_VALUE[cache.dtype]:g} B"
    if isinstance(layer, Attention):
        return f"{layer.kv_heads} KV heads x ({layer.key_dim} key + {layer.value_dim} value) x {value}"
    latent = f"{layer.rank} latent + {layer.rope_dim} RoPE"
    if layer.sparse:
        return f"{cache.layer_bytes(layer, 1):,} B ({latent} + {layer.index_dim} index values)"
    return f"({latent}) x {value}"


def _table(question: Question, memory: int | None) -> Iterator[Column]:
    cache, factors, asked = question.cache, question.factors, question.requests
    longest = cache.model.max_context or _CONTEXTS[-1]
    shortest = asked.output_tokens + asked.shared_prefix + 1 if asked else 1
    columns = {
        context: replace(asked or Requests({}), contexts={context: 1})
        for context in {min(context, longest) for context in _CONTEXTS}
        if context >= shortest
    }
    if asked:
        columns[round(asked.mean(float))] = asked
    counts = sorted({*_CONCURRENCIES, question.concurrency or 1})
    for context, requests in sorted(columns.items()):
        yield Column(
            context,
            {count: needed_bytes(cache, requests, count, factors) for count in counts},
            None if memory is None else requests_that_fit(cache, requests, memory, factors),
        )


def _longest_fits(question: Question, requests: Requests, memory: int) -> bool:
    longest = Requests({max(requests.contexts): 1})
    return requests_that_fit(question.cache, longest, memory, Factors(question.factors.compression)) > 0


def _notes(question: Question, memory: int | None) -> Iterator[str]:
    cache, requests = question.cache, question.requests
    if cache.state_bytes is None:
        yield (
            f"The config does not give the shape of the {cache.model.state_layers} state layers. Their memory is "
            "left out, so requests need more, and fewer fit, than shown."
        )
    if cache.token_bytes * cache.tensor_parallel > cache.unsplit_token_bytes * 1.01:
        copies = cache.token_bytes * cache.tensor_parallel / cache.unsplit_token_bytes
        yield f"The GPUs hold {copies:.3g} copies of the cache, because a KV head or latent vector cannot be split."
    if cache.padded_token_bytes > cache.token_bytes:
        yield (
            f"vLLM pads this model's layers into equal groups, so a token takes {cache.padded_token_bytes:,} B "
            "of its pool. For SGLang, which does not, pass --engine sglang."
        )
    if question.factors.compression < 1 and BYTES_PER_VALUE[cache.dtype] < 2:
        yield f"The saving of {cache.dtype} is already counted; --compression comes on top of it."
    if requests is None:
        return
    longest, limit = max(requests.contexts), cache.model.max_context
    if limit and longest > limit:
        yield f"A context of {longest:,} tokens is over the {limit:,} that the config gives, before any RoPE scaling."
    if memory is not None and not _longest_fits(question, requests, memory):
        yield f"A request of {longest:,} tokens does not fit in this memory, so no number of replicas serves it."
