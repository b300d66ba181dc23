"""What a forward pass costs.

seconds per step = step + decode x requests in the batch + prefill x prompt tokens in the batch
"""

from typing import NamedTuple


class Cost(NamedTuple):
    step: float
    decode: float
    prefill: float

    def seconds(self, prefilled: float, decoded: float, batch: float) -> float:
        """Engine time for these tokens when `batch` requests share each step."""
        return self.prefill * prefilled + (self.decode + self.step / batch) * decoded
