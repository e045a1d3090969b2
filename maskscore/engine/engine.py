"""The engine's one loop: chunks of tokens to plans, plans to methods, and answers back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from maskscore.checkpoint.automodel import Foreign
from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.checkpoint.weights import Weights
from maskscore.engine.backend import Backend
from maskscore.engine.ladder import Ladder
from maskscore.engine.methods.direct import Method
from maskscore.engine.plan import make_plan, window_lengths
from maskscore.engine.request import Fields, Request
from maskscore.engine.schedule import Schedule, Task
from maskscore.engine.tokens import Tokens


@dataclass
class _Chunk:
    tokens: Tokens
    masking: str
    window: int
    request: Request
    # Each with the scored tokens that it answers for.
    tasks: deque[tuple[Task, np.ndarray]] = field(default_factory=deque)


class Engine:
    def __init__(
        self, weights: Weights | Foreign, tokenizer: Tokenizer, device: torch.device, precision: str
    ) -> None:
        self.longest_window, self._tokenizer = weights.longest_window, tokenizer
        self.ladder = Ladder(weights, tokenizer, device, precision)
        self.device = self.ladder.usual.device

    @property
    def backend(self) -> Backend:
        return self.ladder.describe()

    def predict(
        self,
        chunks: Iterable[Tokens],
        masking: str,
        window: int,
        request: Request,
        advance: Callable[[float], None],
    ) -> Iterator[tuple[Tokens, Fields]]:
        """Each chunk with an entry per scored token. A GPU works while the next chunk is made.

        `advance` is told of the work done, in the units of `Tokens.size`.
        """
        schedule, source = Schedule(), iter(chunks)
        started: deque[_Chunk] = deque()
        while True:
            try:
                if (tokens := next(source, None)) is None:
                    break
                chunk = _Chunk(tokens, masking, window, request)
                for done in self._start(chunk, schedule):
                    advance(done)
            except Exception:
                while started:  # what came before the bad input is not lost
                    yield self._finish(started.popleft(), schedule)
                raise
            started.append(chunk)
            if len(started) > self.device.chunks_ahead:
                yield self._finish(started.popleft(), schedule)
        while started:
            yield self._finish(started.popleft(), schedule)

    def _start(self, chunk: _Chunk, schedule: Schedule) -> Iterator[float]:
        """Gives each token to a method and launches them all. Yields the work of each batch."""
        lengths = window_lengths(chunk.tokens, self._tokenizer, chunk.window)
        is_long = lengths > self.ladder.longest_narrow_window
        tasks = [
            self._add_task(chunk, self.ladder.for_length(lengths[chosen].max()), chosen)
            for chosen in (np.flatnonzero(~is_long), np.flatnonzero(is_long))
            if len(chosen)
        ]
        rows = [task.method.rows(task.plan) for task in tasks]
        per_row = chunk.tokens.size / max(sum(each.sum() for each in rows), 1)
        for task, its_rows in zip(tasks, rows, strict=True):
            for copies in schedule.launch(task):
                yield per_row * its_rows[copies].sum()

    def _finish(self, chunk: _Chunk, schedule: Schedule) -> tuple[Tokens, Fields]:
        """Collects the chunk's answers. Tokens that overflowed go through a safer method."""
        fields = chunk.request.allocate(len(chunk.tokens.scored))
        while chunk.tasks:
            task, chosen = chunk.tasks.popleft()
            found, is_finite = schedule.collect(task), np.ones(len(chosen), bool)
            for name, values in found.items():
                fields[name][chosen] = values
                is_finite &= np.isfinite(values).all(tuple(range(1, values.ndim)))
            if not is_finite.all():
                safer = self.ladder.safer_than(task.method)
                schedule.launch_all(self._add_task(chunk, safer, chosen[~is_finite]))
        return chunk.tokens, fields

    def _add_task(self, chunk: _Chunk, method: Method, chosen: np.ndarray) -> Task:
        plan = make_plan(chunk.tokens.scoring(chosen), self._tokenizer, chunk.masking, chunk.window)
        task = Task(method, plan, chunk.request)
        chunk.tasks.append((task, chosen))
        return task
