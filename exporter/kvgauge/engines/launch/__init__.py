"""Recognises an engine from the command that starts it, and reads that command's flags for `kvgauge inject`."""

import re

from kvgauge.engines.launch import others, sglang, vllm
from kvgauge.engines.launch.command import Command
from kvgauge.engines.launch.launch import Engine

ENGINES = (
    vllm.VLLM,
    vllm.KSERVE,
    vllm.DYNAMO,
    sglang.SGLANG,
    others.LLAMA_CPP,
    others.LMDEPLOY,
    others.TGI,
    others.TRTLLM_SERVE,
    others.NIM,
)


def started_by(command: Command) -> Engine | None:
    """The engine's program may follow a wrapper, such as `exec`, `uv run` or `numactl`."""
    line = " ".join(word.rpartition("/")[2] for word in command.words if not re.search(r"\s", word))
    return next((each for each in ENGINES if each.program and re.search(f"(^| )({each.program})( |$)", line)), None)


def entry_point_of(image: str) -> Engine | None:
    return next((each for each in ENGINES if each.image and re.search(f"(^|/)({each.image})([:@]|$)", image)), None)
