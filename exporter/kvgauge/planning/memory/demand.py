"""The memory that a number of requests need, step by step from the plain formula."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kvgauge.planning.memory.cache import Cache

MAX_REQUESTS = 10**9


@dataclass(frozen=True)
class Requests:
    """The requests in flight. `contexts` gives each final length (prompt and output) its share of them."""

    contexts: Mapping[int, float]
    output_tokens: int = 0
    shared_prefix: int = 0
    prefixes: int = 1

    def mean(self, measure: Callable[[int], float]) -> float:
        return sum(share * measure(context) for context, share in self.contexts.items())


@dataclass(frozen=True)
class Factors:
    compression: float = 1.0
    sharing: float = 1.0
    headroom: float = 1.0


@dataclass(frozen=True)
class Step:
    name: str
    factor: float
    bytes: int


def steps(cache: Cache, requests: Requests, concurrency: int, factors: Factors) -> list[Step]:
    """The first step is the whole model's; the others are per GPU, and the last is what to provision."""
    block, output = cache.block_size, requests.output_tokens

    def held(tokens: Callable[[int, int | None], float]) -> float:
        sizes = cache.token_bytes_by_window.items()
        return concurrency * requests.mean(lambda context: sum(size * tokens(context, at) for at, size in sizes))

    def windowed(context: int, window: int | None) -> float:
        return min(context - output / 2, window or context)

    def in_blocks(context: int, window: int | None) -> float:
        tokens = _mean_in_blocks(context - output, context, block)
        # A window seldom starts where a block does, so it spans one block more.
        return tokens if window is None else min(tokens, _mean_in_blocks(window, window, block) + block)

    sizes = {
        "formula": concurrency * requests.mean(float) * cache.unsplit_token_bytes,
        "tensor parallelism": held(lambda context, _: context),
        "output still to come": held(lambda context, _: context - output / 2),
        "sliding windows": held(windowed),
        "block rounding": held(in_blocks),
        "layer padding": held(lambda context, window: in_blocks(context, window) * cache.padding[window]),
    }
    kv, state = sizes["layer padding"], concurrency * (cache.state_bytes or 0)
    sizes["compression"] = kv = kv * factors.compression
    sizes["sharing"] = kv = kv * factors.sharing - _prefix_bytes(cache, requests, concurrency) * factors.compression
    sizes["recurrent state"] = kv + state
    sizes["headroom"] = (kv + state) * factors.headroom
    before = [sizes["formula"], *sizes.values()]
    return [Step(name, size / last, round(size)) for (name, size), last in zip(sizes.items(), before, strict=False)]


def needed_bytes(cache: Cache, requests: Requests, concurrency: int, factors: Factors) -> int:
    return steps(cache, requests, concurrency, factors)[-1].bytes if concurrency else 0


def requests_that_fit(cache: Cache, requests: Requests, memory: int, factors: Factors) -> int:
    pool = cache.capacity_tokens(memory) * cache.padded_token_bytes
    return bisect_right(range(1, MAX_REQUESTS), pool, key=lambda count: needed_bytes(cache, requests, count, factors))


def _mean_in_blocks(shortest: int, longest: int, block: int) -> float:
    """The mean of the lengths from shortest to longest, each rounded up to whole blocks."""

    def total_up_to(length: int) -> int:
        blocks, rest = divmod(length, block)
        return block * (block * blocks * (blocks + 1) // 2 + rest * (blocks + 1))

    return (total_up_to(longest) - total_up_to(shortest - 1)) / (longest - shortest + 1)


def _prefix_bytes(cache: Cache, requests: Requests, concurrency: int) -> float:
    """What is saved by holding each prefix in use once. Only whole blocks of full-attention layers are shared."""
    in_use = requests.prefixes * (1 - (1 - 1 / requests.prefixes) ** concurrency)
    tokens = requests.shared_prefix // cache.block_size * cache.block_size
    return (concurrency - in_use) * tokens * cache.token_bytes_by_window[None] * cache.padding.get(None, 1)
