"""Takes chunks of tokens through plans and steps, and recovers from overflow and lack of memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from maskscore.checkpoint.weights import Weights
from maskscore.engine.backend import ARITHMETIC_NAMES, RUNNERS, Backend
from maskscore.engine.batching import lay_out, next_step
from maskscore.engine.plan import Plan
from maskscore.engine.request import Request
from maskscore.engine.runner import Fields, Pending, Runner
from maskscore.engine.tokens import Tokens
from maskscore.errors import MaskscoreError

_STEPS_IN_FLIGHT = 8  # enough to keep a GPU busy while the host tokenises


class Engine:
    def __init__(self, weights: Weights, device: torch.device, precision: str) -> None:
        self.vocabulary, self.longest_window = weights.vocabulary, weights.longest_window
        self._device, self._kind = device, RUNNERS[device.type]
        first, *self._safer_dtypes = self._kind.dtypes(precision)
        self.runner = self._make_runner(weights, first)
        self._weights = weights if self._safer_dtypes else None
        self._safer: Runner | None = None
        self._safer_lock = threading.Lock()

    def _make_runner(self, weights: Weights, dtype: torch.dtype) -> Runner:
        try:
            return self._kind(weights, self._device, dtype)
        except torch.OutOfMemoryError:
            raise self._out_of_memory("the model") from None

    def _out_of_memory(self, what: str) -> MaskscoreError:
        return MaskscoreError(
            f"{self._device} has too little free memory for {what}. Free some, or use device 'cpu'."
        )

    @property
    def backend(self) -> Backend:
        runners = [runner for runner in (self.runner, self._safer) if runner]
        arithmetic = ", and after an overflow ".join(ARITHMETIC_NAMES[r.dtype] for r in runners)
        fallbacks = dict.fromkeys(name for runner in runners for name in runner.ops.fallbacks)
        return Backend(str(self._device), arithmetic, self.runner.ops.kernels, tuple(fallbacks))

    def predict(
        self,
        chunks: Iterable[Tokens],
        make_plan: Callable[[Tokens], Plan],
        request: Request,
        advance: Callable[[float], None],
    ) -> Iterator[tuple[Tokens, Fields]]:
        """Each chunk with an entry per scored token. A GPU works while the next chunk is made."""
        started: deque[tuple[Tokens, Plan, Callable[[], Fields]]] = deque()

        def collect(leaving: int) -> Iterator[tuple[Tokens, Fields]]:
            while len(started) > leaving:
                tokens, plan, wait = started.popleft()
                fields = self._finite(wait(), plan, request)
                yield tokens, {name: field[plan.read_of_token] for name, field in fields.items()}

        source = iter(chunks)
        while True:
            try:
                if (tokens := next(source, None)) is None:
                    break
                plan = make_plan(tokens)
            except Exception:
                yield from collect(0)  # what came before the bad input is not lost
                raise
            wait = self._start(self.runner, plan, request, advance, tokens.size)
            started.append((tokens, plan, wait))
            yield from collect(1 if self.runner.asynchronous else 0)
        yield from collect(0)

    def _start(
        self,
        runner: Runner,
        plan: Plan,
        request: Request,
        advance: Callable[[float], None],
        size: int,
    ) -> Callable[[], Fields]:
        fields = request.allocate(len(plan.read_positions))
        steps: deque[tuple[slice, Pending]] = deque()

        def collect(leaving: int = 0) -> Fields:
            while len(steps) > leaving:
                reads, wait = steps.popleft()
                for name, values in wait().items():
                    fields[name][reads] = values
            return fields

        def advance_rows(rows: int) -> None:
            advance(size * rows / plan.row_starts[-1])

        first = 0
        while first < plan.copies:
            budget = runner.budget
            if request.needs_logits:
                budget = budget._replace(
                    reads=min(budget.reads, runner.kept_logits // self.vocabulary)
                )
            batches = next_step(plan, first, budget)
            stop = batches[-1].stop
            layouts = [lay_out(plan, copies) for copies in batches]
            try:
                if batches == [slice(0, plan.copies)]:
                    pending = runner.run_alone(layouts[0], request, advance_rows)
                else:
                    pending = runner.run(layouts, request, advance_rows)
            except torch.OutOfMemoryError:
                pending = None  # recover outside the handler, whose traceback holds the tensors
            if pending is None:
                self._halve(runner, max(int(layout.row_starts[-1]) for layout in layouts))
                continue
            steps.append((slice(plan.read_starts[first], plan.read_starts[stop]), pending))
            collect(leaving=_STEPS_IN_FLIGHT)
            first = stop
        return collect

    def _halve(self, runner: Runner, rows: int) -> None:
        if rows > runner.budget.rows:  # only a single copy exceeds the budget
            raise self._out_of_memory(f"one copy of {rows} tokens")
        runner.release_memory()
        runner.budget = runner.budget._replace(rows=rows // 2)

    def _finite(self, fields: Fields, plan: Plan, request: Request) -> Fields:
        """The same fields or, if any overflowed, the plan's fields in safer arithmetic."""
        if not _is_finite(fields) and self._weights is not None:
            with self._safer_lock:
                self._safer = self._safer or self._make_runner(self._weights, self._safer_dtypes[0])
            fields = self._start(self._safer, plan, request, lambda _: None, 0)()
        if not _is_finite(fields):
            raise MaskscoreError(
                "The model gives non-finite log-probabilities even in fp32. Its weights hold NaN "
                "or infinity, or training diverged: load an earlier checkpoint."
            )
        return fields


def _is_finite(fields: Fields) -> bool:
    return all(np.isfinite(field).all() for field in fields.values())
