"""The log: one line when an engine's state changes, and none while it holds."""

import logging

from kvgauge.assessment import Assessment

log = logging.getLogger(__name__)

_MOST_REMEMBERED = 64


class ChangeLog:
    def __init__(self) -> None:
        self._state = ""
        self._told: set[str] = set()  # problems and repairs since the engine last came or went

    def note(self, assessment: Assessment) -> None:
        if not assessment.up:
            if self._state:
                self._state, self._told = "", set()
            self._once(logging.WARNING, assessment, f"engine down: {assessment.problem}")
            return
        state = f"reading {assessment.engine} {assessment.version}".strip() + _trouble(assessment)
        if state != self._state:
            if not self._state:
                self._told = set()
            self._state = state
            _write(logging.INFO, assessment, state)
        for quirk in assessment.quirks:
            self._once(logging.INFO, assessment, f"quirk {quirk.name}: {quirk.repair}")

    def _once(self, level: int, assessment: Assessment, message: str) -> None:
        if message not in self._told and len(self._told) < _MOST_REMEMBERED:
            self._told.add(message)
            _write(level, assessment, message)


def _trouble(assessment: Assessment) -> str:
    if any(rank.saturation.stalled for rank in assessment.ranks):
        return ", stalled"
    if any(rank.saturation.saturated for rank in assessment.ranks):
        return ", saturated"
    return ", asleep" if any(rank.reading.sleeping for rank in assessment.ranks) else ""


def _write(level: int, assessment: Assessment, message: str) -> None:
    # An engine's words must not forge a line or steer a terminal.
    log.log(level, "%s: %s", assessment.target, message.encode("unicode_escape").decode())
