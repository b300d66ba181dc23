"""The limit on running requests, where the engine does not tell it."""


class SharedLimits:
    """Slot limits that replicas have learned, for other replicas of the same model and pool size."""

    def __init__(self) -> None:
        self.slots: dict[tuple[str, str, float | None], float] = {}
