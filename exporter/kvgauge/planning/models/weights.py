"""How a model's weights are stored, and how many of them each token uses."""

import re

from kvgauge.planning.models.architecture import Weights
from kvgauge.planning.models.config import Config, ConfigError, Name, Size
from kvgauge.planning.models.families import MIXTURE_OF_EXPERTS

_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_EXPERTS_PER_TOKEN = ("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "moe_k", "top_k_experts")
_MLP_MATRICES = 3  # gate, up and down
# Bits of a weight and of an activation, by the checkpoint's quantization method or ModelOpt algorithm.
_METHODS = {r"w4a8.*": (4, 8), r"nvfp4": (4, 4), r"mxfp4|.*awq.*|bitsandbytes": (4, 16), r".*fp8.*|w8a8.*": (8, 8)}


def read_weights(config: Config, layers: int) -> Weights:
    try:
        return Weights(*_bits(config), *_experts(config, layers))
    except ConfigError:  # the KV cache can still be sized
        return Weights(expert_share=None)


def _bits(config: Config) -> tuple[int, int]:
    if groups := config.get("quantization_config.config_groups", dict[str, dict[str, object]]):
        group = f"quantization_config.config_groups.{min(groups)}"
        return config.size(f"{group}.weights.num_bits") or 16, config.size(f"{group}.input_activations.num_bits") or 16
    if bits := config.size("quantization_config.bits"):
        return bits, 16
    keys = ("quant_algo", "quantization.quant_algo", "quant_method")
    method = next(filter(None, (config.get(f"quantization_config.{key}", Name) for key in keys)), "").lower()
    return next((bits for names, bits in _METHODS.items() if re.fullmatch(names, method)), (16, 16))


def _experts(config: Config, layers: int) -> tuple[float | None, float]:
    """The experts' share of all weights, and the share of them that one token uses."""
    experts = config.size(*_EXPERTS) or 0
    if experts < 2:
        return None if MIXTURE_OF_EXPERTS.fullmatch(config.family) else 0, 1
    hidden = config.require("hidden_size")
    expert = _MLP_MATRICES * hidden * config.require("moe_intermediate_size", "intermediate_size")
    dense_layers = min(config.get("first_k_dense_replace", Size) or 0, layers)
    expert_layers = (layers - dense_layers) // (config.size("interleave_moe_layer_step", "decoder_sparse_step") or 1)
    routed = expert_layers * experts * expert
    # Attention's projections come to about four square matrices in every design.
    others = layers * 4 * hidden**2 + expert_layers * (config.size("n_shared_experts") or 0) * expert
    others += (layers - expert_layers) * _MLP_MATRICES * hidden * (config.size("intermediate_size") or 0)
    return routed / (routed + others), min(config.require(*_EXPERTS_PER_TOKEN) / experts, 1)
