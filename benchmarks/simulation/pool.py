"""The paged KV pool and its prefix cache, kept as counts of blocks."""

from collections import Counter, OrderedDict
from collections.abc import Hashable

from benchmarks.simulation.workload import Request


class Pool:
    """A block is held by requests, idle (cached, and evicted oldest first, tail first) or blank."""

    def __init__(self, tokens: int, block_size: int) -> None:
        self.block_size = block_size
        self.size = self.free = self._blank = tokens // block_size - 1  # vLLM reserves one block
        self._idle: OrderedDict[Hashable, int] = OrderedDict()  # by shared prefix, or by conversation
        self._holders: Counter[Hashable] = Counter()

    @property
    def usage(self) -> float:
        return 1 - self.free / self.size

    def blocks(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def fits(self, request: Request) -> bool:
        """Whether the whole prompt has room, which vLLM asks before it admits the first chunk."""
        held = self._shared(request) if self._holders[request.prefix] else 0
        return self.blocks(request.prompt + request.generated) - held <= self.free

    def claim(self, request: Request) -> int:
        """Holds whatever is cached of the request, and returns its length in tokens."""
        shared = self._shared(request)
        found = shared if self._holders[request.prefix] else self._revive(request.prefix, shared)
        if found == shared:
            reusable = (request.prompt + request.generated - 1) // self.block_size  # the last token is always computed
            found += self._revive(request.conversation, reusable - shared)
        self._forget(request.conversation)
        self._holders[request.prefix] += 1
        return found * self.block_size

    def take(self, blocks: int) -> None:
        self.free -= blocks
        self._blank -= blocks
        while self._blank < 0:
            oldest, cached = next(iter(self._idle.items()))
            evicted = min(cached, -self._blank)
            self._blank += evicted
            self._idle[oldest] -= evicted
            if evicted == cached:
                del self._idle[oldest]

    def release(self, request: Request) -> None:
        full = request.computed // self.block_size
        shared = min(full, self._shared(request))
        partial = self.blocks(request.computed) - full
        self._blank += partial
        self.free += partial
        self._retire(request.conversation, full - shared)
        self._holders[request.prefix] -= 1
        if not self._holders[request.prefix]:
            self._retire(request.prefix, shared)

    def _shared(self, request: Request) -> int:
        return request.prefix[1] // self.block_size if request.prefix else 0

    def _revive(self, key: Hashable, most: int) -> int:
        blocks = min(self._forget(key), most)
        self._blank -= blocks
        self.free -= blocks
        return blocks

    def _forget(self, key: Hashable) -> int:
        blocks = self._idle.pop(key, 0)
        self._blank += blocks
        return blocks

    def _retire(self, key: Hashable, blocks: int) -> None:
        if blocks:
            self._forget(key)  # another turn of the conversation ran at the same time
            self._idle[key] = blocks
            self.free += blocks
