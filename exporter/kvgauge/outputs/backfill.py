"""A whole run as one OpenMetrics document with timestamps, for `promtool tsdb create-blocks-from openmetrics`.

OpenMetrics wants each series in one piece, while a run gives a little of every series at a time.
So samples are sorted through a temporary file, and a run of any length takes little memory.
"""

import tempfile
from collections.abc import Iterable
from typing import Any, BinaryIO

from kvgauge.assessment import Assessment
from kvgauge.outputs.catalog import Metric
from kvgauge.outputs.exposition import END, METRICS, OPENMETRICS, Exposition, header

_PIECES_IN_MEMORY = 20_000


def write_openmetrics(run: Iterable[tuple[float, Assessment]], output: BinaryIO) -> None:
    """`run` gives each assessment with its Unix time."""
    exposition = Exposition()
    held: dict[tuple[Metric[Any], str], list[str]] = {}
    stored: dict[Metric[Any], dict[str, list[tuple[int, int]]]] = {metric: {} for metric in METRICS}
    with tempfile.TemporaryFile() as spool:

        def store() -> None:
            for (metric, series), pieces in held.items():
                stored[metric].setdefault(series, []).append((spool.tell(), spool.write("".join(pieces).encode())))
            held.clear()

        count, last = 0, -float("inf")
        for time, assessment in run:
            last = max(time, last + 0.001)  # Prometheus keeps milliseconds, and wants them rising
            ending = f" {last:.3f}\n"
            for metric, samples in exposition.series([assessment]):
                held.setdefault((metric, samples[-1].rpartition(" ")[0]), []).append(ending.join(samples) + ending)
                count += 1
            if count > _PIECES_IN_MEMORY:
                store()
                count = 0
        store()

        for metric, family in stored.items():
            if family:
                output.write(header(metric, OPENMETRICS).encode())
            for places in family.values():
                for offset, size in places:
                    spool.seek(offset)
                    output.write(spool.read(size))
    output.write(END.encode())
