"""vLLM's scheduling policy for one rank: decode first, then prompts in order, preempting the newest."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from benchmarks.simulation.machines import Machine
from benchmarks.simulation.pool import Pool
from benchmarks.simulation.workload import Request


@dataclass(slots=True)
class Batch:
    step: int
    decodes: int = 0
    prompts: int = 0
    tokens: int = 0
    context: int = 0
    pairs: float = 0
    prefilled: list[tuple[Request, int]] = field(default_factory=list)  # with the step of its last token, if any
    finished: list[Request] = field(default_factory=list)
    blocked_by: str | None = None
    start: float = 0.0
    end: float = 0.0


class Scheduler:
    """Decoding requests all gain one token a step, so they are kept as totals: hundreds simulate as fast as one."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.pool = Pool(machine.pool_tokens, machine.block_size)
        self.waiting: deque[Request] = deque()
        self.running = 0
        self.queries = self.hits = self.preemptions = 0
        self._step = 0
        self._prefilling: Request | None = None  # an unfinished prompt takes the whole budget, so there is one at most
        self._decoding: dict[Request, None] = {}  # oldest first
        self._context = 0
        self._new_blocks = [0] * machine.block_size  # needed at each step, modulo the block size
        self._ending: defaultdict[int, list[Request]] = defaultdict(list)

    def schedule(self, now: float) -> Batch | None:
        batch, before = Batch(self._step), self.preemptions
        self._decode(batch)
        if self._prefilling and self.preemptions == before:
            self._prefill(self._prefilling, batch)
        while self.waiting:
            batch.blocked_by = "kv" if self.preemptions > before else self._obstacle(batch)
            if batch.blocked_by:
                break
            self._prefill(self._admit(now), batch)
        if not batch.tokens:
            return None
        for request in self._ending.pop(self._step, ()):
            self._stop_decoding(request, self._step)
            batch.finished.append(request)
        self._step += 1
        return batch

    def finish(self, request: Request) -> None:
        """A request keeps its slot and blocks until its last step has run."""
        self.pool.release(request)
        self.running -= 1

    def _obstacle(self, batch: Batch) -> str | None:
        """What keeps the head of the queue out. The budget is blamed only if the request would otherwise get in."""
        if self.running >= self.machine.slots:
            return "slots"
        if not self.pool.fits(self.waiting[0]):
            return "kv"
        return "prefill" if batch.tokens >= self.machine.token_budget else None

    def _decode(self, batch: Batch) -> None:
        turn = self._step % self.machine.block_size
        while self._new_blocks[turn] > self.pool.free:
            self._preempt()
        self.pool.take(self._new_blocks[turn])
        batch.decodes = batch.tokens = len(self._decoding)
        batch.context = self._context = self._context + batch.decodes

    def _admit(self, now: float) -> Request:
        request = self._prefilling = self.waiting.popleft()
        request.computed = self.pool.claim(request)
        self.running += 1
        if request.scheduled is None:
            request.scheduled, request.cached = now, request.computed
            self.queries += request.prompt
            self.hits += request.cached
        return request

    def _prefill(self, request: Request, batch: Batch) -> None:
        done, whole = request.computed, request.prompt + request.generated
        chunk = min(whole - done, self.machine.token_budget - batch.tokens)
        blocks = self.pool.blocks(done + chunk) - self.pool.blocks(done)
        if blocks > self.pool.free:
            self._preempt()
            return
        self.pool.take(blocks)
        request.computed += chunk
        batch.prompts += 1
        batch.tokens += chunk
        batch.context += done
        batch.pairs += chunk * (done + chunk / 2)
        if request.computed == whole:
            batch.prefilled.append((request, request.step))
            self._start_decoding(request)

    def _start_decoding(self, request: Request) -> None:
        request.generated += 1
        request.step = self._step
        self._prefilling = None
        self._decoding[request] = None
        self._context += request.computed
        self._new_blocks[self._turn(request)] += 1
        self._ending[self._last_step(request)].append(request)

    def _stop_decoding(self, request: Request, step: int) -> None:
        del self._decoding[request]
        self._new_blocks[self._turn(request)] -= 1
        request.computed += step - request.step
        request.generated += step - request.step
        request.step = step
        self._context -= request.computed

    def _preempt(self) -> None:
        request, self._prefilling = self._prefilling, None
        if request is None:
            request = next(reversed(self._decoding))
            self._ending[self._last_step(request)].remove(request)
            self._stop_decoding(request, self._step - 1)
        self.finish(request)
        self.waiting.appendleft(request)
        request.preemptions += 1
        self.preemptions += 1

    def _turn(self, request: Request) -> int:
        """The steps at which the request's next token opens a block."""
        return (request.step + 1 - request.computed) % self.machine.block_size

    @staticmethod
    def _last_step(request: Request) -> int:
        return request.step + request.output - request.generated
