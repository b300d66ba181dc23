"""Requests, their sizes and when they arrive."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

LONGEST = 16  # a heavy tail is cut at this multiple of the mean, as a context limit cuts it


@dataclass(eq=False, slots=True)
class Request:
    send: float
    prompt: int
    output: int
    prefix: tuple[int, int] | None = None  # which shared prefix, and its length

    # What the client sees.
    refused: bool = False
    first_token: float | None = None
    end: float | None = None
    cached: int = 0
    longest_gap: float = 0.0

    # What the engine keeps.
    queued: float = 0.0
    scheduled: float | None = None
    preemptions: int = 0
    computed: int = 0  # tokens with keys and values in the pool, as of `step`
    generated: int = 0  # output tokens, as of `step`
    step: int = 0
    first_step: int = 0


@dataclass(frozen=True)
class Shape:
    """Mean sizes. They vary uniformly by `jitter`, or log-normally if `tail` gives a sigma."""

    prompt: int
    output: int
    prefix: int = 0
    prefixes: int = 0
    jitter: float = 0.2
    tail: float = 0.0

    def draw(self, now: float, random: Random) -> Request:
        prompt = self.prefix + self._vary(self.prompt - self.prefix, random)
        output = self.output if self.output <= 4 else self._vary(self.output, random)
        return Request(now, prompt, output, (random.randrange(self.prefixes), self.prefix) if self.prefix else None)

    def _vary(self, mean: int, random: Random) -> int:
        if self.tail:
            return max(1, round(mean * min(LONGEST, random.lognormvariate(-(self.tail**2) / 2, self.tail))))
        return max(1, round(mean * random.uniform(1 - self.jitter, 1 + self.jitter)))


def poisson(rate: float, start: float, end: float, random: Random) -> Iterator[float]:
    while rate and (start := start + random.expovariate(rate)) < end:
        yield start


def paced(rate: float, start: float, end: float, random: Random) -> Iterator[float]:
    while (start := start + random.uniform(0.75, 1.25) / rate) < end:
        yield start
