"""What a GPU has left for the KV cache."""

import re
from dataclasses import dataclass

from kvgauge.errors import UserError
from kvgauge.planning.sizes import format_bytes, parse_bytes

# As the driver reports it, which is often less than the name says.
MEMORY_MIB = {
    "a10g": 23028,
    "a100-40gb": 40960,
    "a100-80gb": 81920,
    "b200": 183359,
    "h100": 81559,
    "h200": 143771,
    "l4": 23034,
    "l40s": 46068,
    "t4": 15360,
}


@dataclass(frozen=True)
class Budget:
    """One GPU's memory, in bytes."""

    total: int
    utilization: float
    weights: int
    overhead: int

    def kv_memory(self) -> int:
        usable = int(self.total * self.utilization)
        if usable <= self.weights + self.overhead:
            raise UserError(
                f"no memory is left for the KV cache: each GPU has {format_bytes(usable)} to use, and needs "
                f"{format_bytes(self.weights)} for weights and {format_bytes(self.overhead)} of overhead. "
                "Raise --tensor-parallel or take a larger GPU."
            )
        return usable - self.weights - self.overhead


def parse_gpu(text: str) -> int:
    """A GPU's name or its memory. Makers write GB for GiB, so here 80GB is binary."""
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    name = re.sub(r"^(nvidia|tesla)-|-(sxm\d?|pcie|hbm3)\b", "", name)  # as nvidia-smi spells it
    if name[:1].isdigit():
        return parse_bytes(re.sub(r"(?i)gb\s*$", "GiB", text))
    for known in (name, name.removesuffix("-80gb")):
        if known in MEMORY_MIB:
            return MEMORY_MIB[known] * 2**20
    raise ValueError(f"{text!r} is not one of {', '.join(MEMORY_MIB)}; give its memory instead, as in 96GiB")
