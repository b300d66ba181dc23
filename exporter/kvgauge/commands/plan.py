"""`kvgauge plan`: KV memory, requests and replicas for a model and a load."""

import argparse
import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec
from rich.console import Console, RenderableType
from rich.text import Text

from kvgauge.errors import UsageError
from kvgauge.planning import sizes
from kvgauge.planning.cache import BLOCK_SIZES, Cache, parse_dtype
from kvgauge.planning.demand import MAX_REQUESTS, Factors, Requests
from kvgauge.planning.gpus import MEMORY_MIB, Budget, parse_gpu
from kvgauge.planning.models.architecture import Architecture, Attention
from kvgauge.planning.models.checkpoint import load_architecture, weights_bytes
from kvgauge.planning.models.config import MAX_LAYERS
from kvgauge.planning.report import describe_sizing
from kvgauge.planning.sizing import Question, size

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
    "concurrency": "context",
    "rate": "latency",
    "latency": "rate",
    "output_tokens": "context",
    "shared_prefix": "context",
    "prefixes": "shared_prefix",
    "weights": "gpu",
}


def configure(parser: argparse.ArgumentParser) -> None:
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
    add("--latency", type=_typed(sizes.parse_seconds, 0.001, 86400), metavar="TIME", help="a request's mean duration")

    group = parser.add_argument_group("factors")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--compression", type=share, default=1.0, metavar="SHARE", help="what compression leaves of the KV (1)")
    either("--sharing", type=share, default=1.0, metavar="SHARE", help="what prefix sharing leaves of the KV (1)")
    either("--shared-prefix", type=tokens, metavar="TOKENS", help="work sharing out from a prefix of this length")
    add("--prefixes", type=count, metavar="N", help="how many different prefixes there are (1)")
    add("--headroom", type=_typed(sizes.parse_factor, 1, 100), default=1.2, metavar="FACTOR", help="margin (1.2)")


def run(options: argparse.Namespace) -> None:
    for flag, other in _NEEDS.items():
        if getattr(options, flag) is not None and getattr(options, other) is None:
            raise UsageError(f"--{flag} needs --{other}".replace("_", "-"))
    sizing = size(_question(options))
    _print(options.format, sizing, describe_sizing(sizing))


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
        raise UsageError("give either --model, or all of --layers, --kv-heads and --head-dim, or --from")
    return Architecture(
        "from flags", (Attention(options.kv_heads, options.head_dim, options.head_dim),) * options.layers
    )


def _requests(options: argparse.Namespace) -> Requests | None:
    if options.context is None:
        if options.rate:
            raise UsageError("--rate needs --context")
        return None
    requests = Requests(options.context, options.output_tokens or 0, options.shared_prefix or 0, options.prefixes or 1)
    prompt = min(requests.contexts) - requests.output_tokens
    if prompt < max(1, requests.shared_prefix):
        raise UsageError("each --context must hold a prompt, with its --shared-prefix, and the --output-tokens")
    return requests


def _budget(options: argparse.Namespace) -> Budget:
    weights = options.weights or (options.model and weights_bytes(options.model))
    if not weights:
        raise UsageError("--gpu needs --weights: parameters x bytes each, so 16GB for 8 billion in 16 bits")
    return Budget(options.gpu, options.gpu_utilization, weights // options.tensor_parallel, options.overhead)


def _print(form: str, document: object, parts: Iterable[RenderableType]) -> None:
    if form == "json":
        print(msgspec.json.format(msgspec.json.encode(document).decode()))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for index, part in enumerate(parts):
        if index:
            console.line()
        console.print(part, soft_wrap=isinstance(part, Text))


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
