"""The ranks of one engine, from its start to its end."""

from collections.abc import Sequence

from kvgauge.estimate.shares import Shares
from kvgauge.estimate.slots import SharedLimits
from kvgauge.rank import Rank
from kvgauge.reading import Reading, Totals
from kvgauge.settings import Settings
from kvgauge.signals.tracker import Tracker

_Key = tuple[str, str, str]


class Server:
    def __init__(self, settings: Settings, usual_slots: float, shared: SharedLimits | None = None) -> None:
        self._settings, self._usual_slots = settings, usual_slots
        self._trackers: dict[_Key, Tracker] = {}
        self._shares: dict[_Key, Shares] = {}

    def restarted(self, readings: Sequence[Reading]) -> bool:
        """Whether a counter of tokens or requests ran backwards."""
        return any(
            tracker.ran_backwards(reading.totals)
            for reading in readings
            if (tracker := self._trackers.get(_key(reading)))
        )

    def assess(self, t: float, readings: Sequence[Reading]) -> list[Rank]:
        self._trackers = {
            key: self._trackers.get(key) or Tracker(self._settings, self._usual_slots) for key in map(_key, readings)
        }
        shares = self._share_out(readings)
        return [self._trackers[_key(reading)].assess(t, reading, shares.get(_key(reading))) for reading in readings]

    def _share_out(self, readings: Sequence[Reading]) -> dict[_Key, Totals]:
        servers = {_key(reading): reading.totals for reading in readings if not reading.schedules}
        self._shares = {key: self._shares.get(key) or Shares() for key in servers}
        ranks: dict[tuple[str, str], list[Reading]] = {}
        for reading in readings if servers else ():
            if reading.schedules:
                ranks.setdefault((reading.model, reading.role), []).append(reading)
        return {
            (*key[:2], rank): share
            for key, totals in servers.items()
            if key[:2] in ranks
            for rank, share in self._shares[key].update(totals, ranks[key[:2]]).items()
        }


def _key(reading: Reading) -> _Key:
    return reading.model, reading.role, reading.rank
