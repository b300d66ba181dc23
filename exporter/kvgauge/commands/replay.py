import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kvgauge import settings
from kvgauge.assessment import Assessment
from kvgauge.outputs.backfill import write_openmetrics
from kvgauge.pipeline import Monitor
from kvgauge.sources.recording import read_recording


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a recording, as `kvgauge record` makes")
    parser.add_argument("--format", choices=("table", "openmetrics"), default="table", type=str.lower)
    parser.add_argument(
        "--start", type=float, metavar="UNIX_TIME", help="when the recording began (default: as recorded, or 0)"
    )
    settings.add_flags(parser, ("window", "tolerated_delay"))


def run(options: argparse.Namespace) -> None:
    write_openmetrics(_assessments(options), sys.stdout.buffer)


def _assessments(options: argparse.Namespace) -> Iterator[tuple[float, Assessment]]:
    monitor = Monitor(options.file.name, settings.load(options))
    start = options.start
    for scrape in read_recording(options.file):
        if start is None:
            start = 0 if scrape.time is None else scrape.time - scrape.t
        # Recorded wall time can jump; `t` cannot.
        scrape = msgspec.structs.replace(scrape, time=start + scrape.t)
        yield start + scrape.t, monitor.observe(scrape)
