"""The ranks of one engine, from its start to its end."""

from collections import Counter
from collections.abc import Sequence

from kvgauge.assessment import Rank
from kvgauge.reading import WHOLE_SERVER, Reading, Totals
from kvgauge.settings import Settings
from kvgauge.signals.tracker import Tracker

_Key = tuple[str, str, str]


class Server:
    def __init__(self, settings: Settings, usual_slots: float) -> None:
        self._settings, self._usual_slots = settings, usual_slots
        self._trackers: dict[_Key, Tracker] = {}
        self._last_seen: tuple[object, float] | None = None  # the ranks' progress, and requests arrived
        self._unanswered = 0.0

    def restarted(self, readings: Sequence[Reading]) -> bool:
        """Whether a counter of tokens or requests ran backwards."""
        return any(
            tracker.ran_backwards(reading.totals)
            for reading in readings
            if (tracker := self._trackers.get(_key(reading)))
        )

    def interrupt(self) -> None:
        """The engine was out of sight. What was learned stays; what was going on is no longer known."""
        for tracker in self._trackers.values():
            tracker.interrupt()

    def assess(self, t: float, readings: Sequence[Reading]) -> list[Rank]:
        self._trackers = {
            key: self._trackers.get(key) or Tracker(self._settings, self._usual_slots) for key in map(_key, readings)
        }
        servers = {_key(reading)[:2]: reading.totals for reading in readings if reading.rank == WHOLE_SERVER}
        sizes = Counter(_key(reading)[:2] for reading in readings if reading.rank != WHOLE_SERVER)
        self._count_unanswered(readings)
        ranks = []
        for reading in readings:
            server = _key(reading)[:2]
            shared = servers.get(server) if reading.rank != WHOLE_SERVER else None
            share = _share(shared, sizes[server])._replace(arrived=self._unanswered) if shared else None
            ranks.append(self._trackers[_key(reading)].assess(t, reading, share))
        return ranks

    def _count_unanswered(self, readings: Sequence[Reading]) -> None:
        """The page does not say which rank a request went to. Those that came while no rank moved concern all."""
        progress = [(r.totals.steps, r.totals.decoded_tokens) for r in readings if r.rank != WHOLE_SERVER]
        arrived = sum(r.totals.arrived or 0 for r in readings if r.rank == WHOLE_SERVER)
        if self._last_seen and self._last_seen[0] == progress:
            self._unanswered += max(arrived - self._last_seen[1], 0)
        self._last_seen = progress, arrived


def _key(reading: Reading) -> _Key:
    return reading.model, reading.role, reading.rank


def _share(server: Totals, ranks: int) -> Totals:
    """An even share of what the server counts for all its ranks. Hits are not shared out: they appear once."""
    even = Totals(*(None if total is None else total / ranks for total in server))
    return even._replace(query_tokens=None, device_hits=None, host_hits=None, external_hits=None)
