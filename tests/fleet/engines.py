"""Engines under steady load, whose counters follow the clock."""

import re
import time

from tests.support.places import DATA

_LINE = re.compile(r'^([\w:]+\{[^}]*?),?instance="[^"]*",job="vllm",pod="([^"]*)"(.*\}) (\S+) \d+$', re.MULTILINE)
SATURATED, LIGHT = "larch-1", "larch-2"
_BEGAN = time.time() - 600


def steady_page(pod, at=None):
    """Goes on as the pod does between two saved pages that are ten seconds apart."""
    first, second = ((DATA / "faults" / f"two-pods-one-page.{number}.prom").read_text() for number in (1, 2))
    tens = ((time.time() if at is None else at) - _BEGAN) / 10
    lines = []
    for (head, own, tail, before), (*_, after) in zip(_LINE.findall(first), _LINE.findall(second), strict=True):
        gain = (float(after) - float(before)) * tens if re.search(r"_(total|count|sum)\{", head) else 0
        if own == pod:
            lines.append(f"{head}{tail} {float(before) + gain}\n".replace("{,", "{"))
    return "".join(lines)
