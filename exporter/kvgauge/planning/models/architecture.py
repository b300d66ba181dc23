"""What a model keeps in memory for a request, free of any config's spelling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Attention:
    """A layer that keeps a key and a value for each token and KV head."""

    kv_heads: int
    key_dim: int
    value_dim: int
    window: int | None = None


@dataclass(frozen=True)
class LatentAttention:
    """A layer that keeps one compressed vector for each token, shared by all heads (MLA)."""

    rank: int
    rope_dim: int
    sparse: bool = False
    index_dim: int = 0
    window: int | None = None


AttentionLayer = Attention | LatentAttention


@dataclass(frozen=True)
class Architecture:
    name: str
    attention: tuple[AttentionLayer, ...]
    query_heads: int | None = None
    state_layers: int = 0
    # Of all state-space layers, for one request of any length. None when the config does not give their shape.
    state_bytes: int | None = 0
    kv_dtype: str = "bfloat16"
    max_context: int | None = None
    notes: tuple[str, ...] = ()
