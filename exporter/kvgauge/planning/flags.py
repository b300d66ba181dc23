"""The flags of `kvgauge plan`, and which of them go together."""

import argparse
import math
from collections.abc import Callable
from typing import Any, TypeVar

from kvgauge import settings
from kvgauge.errors import UsageError
from kvgauge.planning import sizes
from kvgauge.planning.gpus import MEMORY_MIB, parse_gpu
from kvgauge.planning.memory.cache import BLOCK_SIZES, parse_dtype
from kvgauge.planning.memory.demand import MAX_REQUESTS
from kvgauge.planning.models.config import MAX_LAYERS

T = TypeVar("T")

_EXAMPLES = """\
examples:
  kvgauge plan --model config.json --context 8k --concurrency 64
  kvgauge plan --model config.json --context 8k --kv-memory 40GiB
  kvgauge plan --model config.json --context 8k --concurrency 500 --gpu h100 --weights 16GB
  kvgauge plan --from http://127.0.0.1:8000 --traffic 2x
"""

# Flags that mean nothing without another.
_NEEDS = {
    "context": ("concurrency", "rate", "output_tokens", "shared_prefix"),
    "latency": ("rate",),
    "rate": ("latency",),
    "shared_prefix": ("prefixes",),
    "gpu": ("weights", "gpu_utilization", "overhead"),
    "from": ("traffic", "replicas", "duration", "max_concurrency"),
}
_ABOUT_A_MODEL = {
    *("model", "layers", "kv_heads", "head_dim", "tensor_parallel", "kv_dtype", "engine", "block_size"),
    *("kv_memory", "gpu", "host_memory", "disk", "compression", "sharing"),
}


class _StoreAndNote(argparse.Action):
    """A flag that is typed with its default value was still asked for."""

    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, _: Any = None) -> None:
        setattr(options, self.dest, value)
        options.given |= {self.dest}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.register("action", None, _StoreAndNote)
    parser.set_defaults(given=frozenset())
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.usage = "%(prog)s (--model MODEL | --layers N --kv-heads N --head-dim N | --from SOURCE) [options]"
    count, tokens = _typed(sizes.parse_count, 1, MAX_REQUESTS), _typed(sizes.parse_tokens, 0, sizes.MAX_TOKENS)
    memory, share = _typed(sizes.parse_bytes, 1), _typed(sizes.parse_factor, 0.001, 1)
    parser.add_argument("--format", type=str.lower, choices=("table", "json"), default="table")

    add = parser.add_argument_group("model").add_argument
    add("--model", help="a config.json, its folder, or a Hugging Face Hub id")
    add("--layers", type=_typed(sizes.parse_count, 1, MAX_LAYERS), metavar="N", help="attention layers, with no config")
    add("--kv-heads", type=count, metavar="N", help="KV heads (not attention heads), with no config")
    add("--head-dim", type=count, metavar="N", help="values in a head, with no config")
    add("--tensor-parallel", "--tensor-parallel-size", type=count, default=1, metavar="N", help="GPUs per replica (1)")
    add(
        "--kv-dtype", "--kv-cache-dtype", type=_typed(parse_dtype), default="auto", metavar="TYPE", help="as fp8 (auto)"
    )
    add("--engine", type=str.lower, choices=BLOCK_SIZES, default="vllm", help="whose memory layout to follow (vllm)")
    add("--block-size", type=count, metavar="N", help="tokens in a block (the engine's default)")

    group = parser.add_argument_group("memory")
    add = group.add_mutually_exclusive_group().add_argument
    add("--kv-memory", type=memory, metavar="SIZE", help="KV memory on each GPU")
    add("--gpu", "--gpu-memory", type=_typed(parse_gpu), help=f"a GPU's memory, or one of {', '.join(MEMORY_MIB)}")
    add = group.add_argument
    add("--weights", type=memory, metavar="SIZE", help="all the weights (read from a folder or the hub if not given)")
    add("--gpu-utilization", type=share, default=0.9, metavar="SHARE", help="what the engine may use of a GPU (0.9)")
    add("--overhead", type=_typed(sizes.parse_bytes), default="3GiB", metavar="SIZE", help="working memory (3GiB)")
    add("--host-memory", type=memory, metavar="SIZE", help="a cache tier in host memory, per replica")
    add("--disk", type=memory, metavar="SIZE", help="a cache tier on disk, per replica")

    group = parser.add_argument_group("load")
    add = group.add_argument
    add(
        "--context",
        type=_typed(sizes.parse_lengths),
        metavar="TOKENS",
        help="prompt plus output: 8k, or 2k:80%%,32k:20%%",
    )
    add("--output-tokens", type=tokens, metavar="TOKENS", help="how much of the context is output (0)")
    either = group.add_mutually_exclusive_group().add_argument
    either("--concurrency", type=count, metavar="N", help="requests in flight")
    either("--rate", type=_typed(sizes.parse_rate, 1e-6, 1e6), help="requests a second, with --latency")
    add("--latency", type=_typed(settings.seconds, 0.001, 86400), metavar="TIME", help="a request's mean duration")

    group = parser.add_argument_group("factors")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--compression", type=share, default=1.0, metavar="SHARE", help="what compression leaves of the KV (1)")
    either("--sharing", type=share, default=1.0, metavar="SHARE", help="what prefix sharing leaves of the KV (1)")
    either("--shared-prefix", type=tokens, metavar="TOKENS", help="work sharing out from a prefix of this length")
    add("--prefixes", type=count, metavar="N", help="how many different prefixes there are (1)")
    margin = _typed(sizes.parse_factor, 1, 100)
    add("--headroom", type=margin, default=1.2, metavar="FACTOR", help="1.2 provisions a fifth more than is used (1.2)")

    add = parser.add_argument_group("growth of measured traffic").add_argument
    add("--from", metavar="SOURCE", help="an engine's URL, or a recording")
    add("--traffic", type=_typed(sizes.parse_factor, 0.001, 1e6), default=2.0, metavar="FACTOR", help="the growth (2x)")
    add("--replicas", type=count, default=1, metavar="N", help="how many replicas now carry a load like this one (1)")
    add("--duration", type=settings.seconds, default=30.0, metavar="TIME", help="how long to watch a URL (30s)")
    settings.add_flags(parser, ("max_concurrency", *settings.CONNECTION_FLAGS))


def check(options: argparse.Namespace) -> None:
    given = options.given
    for needed, flags in _NEEDS.items():
        if needed not in given and (lacking := given.intersection(flags)):
            raise UsageError(f"--{min(lacking)} needs --{needed}".replace("_", "-"))
    if {"from", "context"} <= given:
        raise UsageError("--from measures the requests, so it does not go with --context")


def asks_about_a_model(options: argparse.Namespace) -> bool:
    return not options.given.isdisjoint(_ABOUT_A_MODEL)


def _typed(parse: Callable[[str], T], least: float = 0, most: float = math.inf) -> Callable[[str], T]:
    """An argparse type that shows the parser's own message and keeps a number within its range."""

    def convert(text: str) -> T:
        try:
            value = parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        if isinstance(value, int | float) and not least <= value <= most:
            limit = f"at least {least:,}" if value < least else f"at most {most:,}"
            raise argparse.ArgumentTypeError(f"{text!r} is out of range: it must be {limit}")
        return value

    return convert
