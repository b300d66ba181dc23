"""Saved pages, as successive scrapes."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kvgauge import limits
from kvgauge.scrape import Scrape


def read_pages(names: Sequence[str], interval: float) -> Iterator[Scrape]:
    """A name is a file's, or - for standard input."""
    for index, name in enumerate(names):
        source = sys.stdin.fileno() if name == "-" else Path(name)
        with open(source, encoding="utf-8-sig", errors="replace", closefd=name != "-") as file:
            yield Scrape(index * interval, 200, file.read(limits.PAGE_BYTES + 1))
