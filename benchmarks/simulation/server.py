"""An API server and its ranks: runs the steps in time, and reports each one when it ends, as vLLM does."""

from collections import Counter, deque
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from random import Random

from benchmarks.simulation.machines import Machine
from benchmarks.simulation.metrics import RankMetrics, render_page
from benchmarks.simulation.scheduler import Batch, Scheduler
from benchmarks.simulation.workload import Clients, Request, Shape


class Rank:
    def __init__(self, machine: Machine, random: Random) -> None:
        self.machine, self.random = machine, random
        self.scheduler = Scheduler(machine)
        self.metrics = RankMetrics(machine)
        self.blocked: Counter[str] = Counter()  # seconds for which each limit kept the head of the queue out
        self.frozen_at: float | None = None
        self._inbox: deque[Request] = deque()  # accepted by the API server, and not yet on any gauge
        self._batches: deque[Batch] = deque()
        self._deadlines: list[tuple[float, int, Request, bool]] = []  # a heap; True if a first token lifts it
        self._tiebreak = count()
        self._ends: list[float] = []  # by step
        self._gaps: list[float] = []

    @property
    def unfinished(self) -> int:
        return self.scheduler.running + self.scheduler.queue_length + len(self._inbox)

    def add(self, request: Request) -> None:
        if self.scheduler.pool.blocks(request.prompt + request.output) > self.scheduler.pool.size:
            raise ValueError(f"a request of {request.prompt + request.output} tokens can never fit in the pool")
        self._inbox.append(request)
        for seconds, lifted in ((request.patience, True), (request.timeout, False)):
            if seconds:
                heappush(self._deadlines, (request.send + seconds, next(self._tiebreak), request, lifted))
        if not self._batches and self.frozen_at is None:
            self._launch(request.send)

    def run_until(self, now: float) -> None:
        while self._batches and self._batches[0].end <= now and self.frozen_at is None:
            batch = self._batches.popleft()
            self._complete(batch)
            self._launch(batch.end)

    def thaw(self, now: float) -> None:
        for batch in self._batches:
            batch.end += now - self.frozen_at
        self.frozen_at = None
        self._launch(now)

    def _enqueue(self, now: float) -> None:
        request = self._inbox.popleft()
        request.queued = now
        self.scheduler.waiting.append(request)

    def _launch(self, now: float) -> None:
        machine = self.machine
        while self._inbox:
            self._enqueue(now)
        self._abort_overdue(now)
        while len(self._batches) < machine.batches_in_flight and (batch := self.scheduler.schedule(now)):
            seconds = machine.cost.seconds(batch.tokens, batch.decodes + batch.prompts, batch.context, batch.pairs)
            seconds += machine.drafting_seconds
            seconds *= self.random.gauss(1, machine.noise) / machine.speed
            batch.start = self._batches[-1].end if self._batches else now
            batch.end = batch.start + seconds
            self._batches.append(batch)
            if batch.blocked_by:
                self.blocked[batch.blocked_by] += seconds

    def _abort_overdue(self, now: float) -> None:
        """vLLM counts a request whose client hung up on no metric, not even with finished_reason="abort"."""
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, _, request, lifted = heappop(self._deadlines)
            satisfied = request.end is not None or (lifted and request.first_token is not None)
            if not satisfied and self.scheduler.abort(request):
                request.aborted, request.end = True, deadline
                self.metrics.record_abort(request, self.scheduler, now)

    def _complete(self, batch: Batch) -> None:
        now, metrics = batch.end, self.metrics
        while self._inbox and self._inbox[0].send < batch.start + self.machine.listen_seconds:
            self._enqueue(self._inbox[0].send)
        gap = now - self._ends[-1] if self._ends else 0.0
        steps = batch.step + 1 - len(self._ends)
        self._ends += [now] * steps
        self._gaps += [gap] * steps
        metrics.inter_token.observe(gap, batch.decodes)
        computed = 0
        for request, last_step in batch.prefilled:
            if request.aborted:
                continue
            if request.first_token is None:
                request.first_token, request.first_step = now, batch.step
                computed += request.prompt - request.cached
                metrics.record_first_token(request)
            else:
                pause = now - self._ends[last_step]
                request.longest_gap = max(request.longest_gap, pause)
                metrics.inter_token.observe(pause)
        for request in batch.finished:
            request.end = now
            request.longest_gap = max([request.longest_gap, *self._gaps[request.first_step + 1 :]])
            self.scheduler.finish(request)
            metrics.record_finish(request)
        metrics.record_step(batch, computed)
        metrics.record_scheduler(self.scheduler, now)


class Server:
    def __init__(self, machine: Machine, random: Random, started: float = 0.0) -> None:
        self.machine, self.started = machine, started
        self.ranks = [Rank(machine, random) for _ in range(machine.ranks)]
        self.accepted = self.refused = 0

    @property
    def unfinished(self) -> int:
        return sum(rank.unfinished for rank in self.ranks)

    def run_until(self, now: float) -> None:
        for rank in self.ranks:
            rank.run_until(now)

    def submit(self, request: Request, rank: int | None = None) -> None:
        """Hands the request to the given rank, or to the one with the fewest."""
        self.run_until(request.send)
        if self.machine.max_unfinished is not None and self.unfinished >= self.machine.max_unfinished:
            request.refused, request.end = True, request.send
            self.refused += 1
            return
        self.accepted += 1
        (min(self.ranks, key=lambda each: each.unfinished) if rank is None else self.ranks[rank]).add(request)

    def freeze(self, now: float) -> None:
        """Stops the engine cores. The API server goes on accepting requests and serving its page."""
        self.run_until(now)
        for rank in self.ranks:
            rank.frozen_at = now

    def thaw(self, now: float) -> None:
        for rank in self.ranks:
            rank.thaw(now)

    def page(self, now: float) -> str:
        self.run_until(now)
        ranks = [rank.metrics for rank in self.ranks]
        return render_page(self.machine, ranks, self.started, self.accepted, self.refused)


def capacity_rps(machine: Machine, shape: Shape) -> float:
    """Requests a second that get through while a queue stands, once the pool and the cache have settled."""
    random = Random(0)
    rank = Rank(machine, random)
    clients = Clients(replace(shape, patience=None, timeout=None), random)
    requests = [clients.draw(0) for _ in range(8000 if shape.tail else min(max(30 * machine.slots, 400), 10_000))]
    for request in requests:
        rank.add(request)
    rank.run_until(float("inf"))
    settled = sorted(request.scheduled for request in requests)[len(requests) // 4 :]
    return machine.ranks * (len(settled) - 1) / (settled[-1] - settled[0])
