"""The bytes that a model's cache takes on each GPU of a replica."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from kvgauge.errors import UserError
from kvgauge.planning.models.architecture import Architecture, Attention, AttentionLayer

# nvfp4 has a one-byte scale for every 16 values.
BYTES_PER_VALUE = {"float32": 4, "bfloat16": 2, "float16": 2, "fp8": 1, "int8": 1, "nvfp4": 9 / 16}
BLOCK_SIZES = {"vllm": 16, "sglang": 1}
_SPELLINGS = {
    "fp32": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "half": "float16",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "fp8",
    "fp4": "nvfp4",
    "fp4_e2m1": "nvfp4",
}


def parse_dtype(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    name = _SPELLINGS.get(name, name)
    if name != "auto" and name not in BYTES_PER_VALUE:
        raise ValueError(f"{text!r} is not one of auto, {', '.join(BYTES_PER_VALUE)}")
    return name


@dataclass(frozen=True)
class Cache:
    model: Architecture
    dtype: str
    tensor_parallel: int = 1
    block_size: int = 16
    engine: str = "vllm"

    def __post_init__(self) -> None:
        gpus = self.tensor_parallel
        if self.model.query_heads and self.model.query_heads % gpus:
            raise UserError(f"{self.model.query_heads} attention heads cannot be split evenly over {gpus} GPUs")
        for layer in self.layers:
            if isinstance(layer, Attention) and layer.kv_heads % gpus and gpus % layer.kv_heads:
                raise UserError(f"{layer.kv_heads} KV heads cannot be split or copied evenly over {gpus} GPUs")

    @cached_property
    def layers(self) -> Counter[AttentionLayer]:
        return Counter(self.model.attention)

    @cached_property
    def token_bytes_by_window(self) -> Counter[int | None]:
        """One token's bytes on one GPU, for the layers of each window; None is full attention."""
        sizes: Counter[int | None] = Counter()
        for layer, count in self.layers.items():
            sizes[layer.window] += count * self.layer_bytes(layer, self.tensor_parallel)
        return sizes

    @cached_property
    def padding(self) -> dict[int | None, float]:
        """vLLM puts layers of one window in groups of equal size, and pays for the gaps in the last group."""
        counts = Counter(layer.window for layer in self.model.attention)
        fewest, most = min(counts.values()), max(counts.values())
        group = 1 if self.engine != "vllm" else most if most < 1.5 * fewest else fewest
        return {window: math.ceil(count / group) * group / count for window, count in counts.items()}

    @property
    def padded_token_bytes(self) -> int:
        return round(sum(size * self.padding[window] for window, size in self.token_bytes_by_window.items()))

    @property
    def token_bytes(self) -> int:
        return self.token_bytes_by_window.total()

    @property
    def unsplit_token_bytes(self) -> int:
        return sum(count * self.layer_bytes(layer, 1) for layer, count in self.layers.items())

    @property
    def state_bytes(self) -> int | None:
        return None if self.model.state_bytes is None else self.model.state_bytes // self.tensor_parallel

    def layer_bytes(self, layer: AttentionLayer, gpus: int) -> int:
        value_bytes = BYTES_PER_VALUE[self.dtype]
        if isinstance(layer, Attention):
            # A head is never split: with more GPUs than KV heads, each GPU holds a copy of one.
            return math.ceil(max(1, layer.kv_heads // gpus) * (layer.key_dim + layer.value_dim) * value_bytes)
        if layer.sparse and self.dtype == "fp8":
            latent = _scaled_fp8(layer.rank) + 2 * layer.rope_dim
        else:
            latent = math.ceil((layer.rank + layer.rope_dim) * value_bytes)
        return latent + _scaled_fp8(layer.index_dim)

    def capacity_tokens(self, memory: int) -> int:
        return memory // (self.padded_token_bytes * self.block_size) * self.block_size


def _scaled_fp8(values: int) -> int:
    """DeepSeek's sparse attention keeps a float32 scale for every 128 fp8 values."""
    return values + values // 128 * 4
