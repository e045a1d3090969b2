"""Takes chunks of tokens through their plans, in fp32 where narrower arithmetic will not do."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from maskscore.checkpoint.automodel import Foreign
from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.checkpoint.weights import Weights
from maskscore.engine import steps
from maskscore.engine.backend import Backend, runner_kind
from maskscore.engine.foreign_runner import ForeignRunner
from maskscore.engine.plan import Plan
from maskscore.engine.precision import choose_runner, longest_narrow_window
from maskscore.engine.request import Request
from maskscore.engine.runner import Fields, Pending, Runner
from maskscore.engine.tokens import Tokens
from maskscore.errors import MaskscoreError
from maskscore.ops.arithmetic import FP16, FP32


@contextmanager
def _loading(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise steps.out_of_memory(device, "the model") from None


class Engine:
    def __init__(
        self, weights: Weights | Foreign, tokenizer: Tokenizer, device: torch.device, precision: str
    ) -> None:
        self.longest_window = weights.longest_window
        self.runner: Runner
        with _loading(device):
            if isinstance(weights, Foreign):
                self.runner = ForeignRunner(weights, device, FP32)
            else:
                kind = runner_kind(device)
                self.runner = choose_runner(kind, weights, tokenizer, device, precision)
        self._longest_narrow = self.longest_window
        if isinstance(weights, Weights) and self.runner.arithmetic != FP32:
            self._longest_narrow = longest_narrow_window(weights)
        # Only fp16 has a narrower range than fp32.
        may_need_fp32 = self.runner.arithmetic == FP16 or self._longest_narrow < self.longest_window
        self._weights = weights if may_need_fp32 else None
        self._safer: Runner | None = None
        self._safer_lock = threading.Lock()

    @property
    def backend(self) -> Backend:
        runners = [runner for runner in (self.runner, self._safer) if runner]
        arithmetic = str(self.runner.arithmetic)
        if self._longest_narrow < self.longest_window:
            arithmetic += f", and past {self._longest_narrow} tokens {FP32}"
        elif self._safer:
            arithmetic += f", and after an overflow {FP32}"
        return Backend(
            device=str(self.runner.device),
            arithmetic=arithmetic,
            kernels=self.runner.ops.kernels,
            fallbacks=tuple(dict.fromkeys(name for r in runners for name in r.ops.fallbacks)),
        )

    def predict(
        self,
        chunks: Iterable[Tokens],
        make_plan: Callable[[Tokens], Plan],
        request: Request,
        advance: Callable[[float], None],
    ) -> Iterator[tuple[Tokens, Fields]]:
        """Each chunk with an entry per scored token. A GPU works while the next chunk is made."""
        started: deque[tuple[Tokens, Plan, Pending]] = deque()

        def start(tokens: Tokens, plan: Plan) -> None:
            per_row = tokens.size / max(plan.row_starts[-1], 1)
            wait = self._start(plan, request, lambda rows: advance(rows * per_row))
            started.append((tokens, plan, wait))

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
                start(tokens, make_plan(tokens))
            except Exception:
                yield from collect(0)  # what came before the bad input is not lost
                raise
            yield from collect(1 if self.runner.asynchronous else 0)
        yield from collect(0)

    def runner_for(self, length: int) -> Runner:
        return self.runner if length <= self._longest_narrow else self.safer_than(self.runner)

    def _start(self, plan: Plan, request: Request, advance: Callable[[int], None]) -> Pending:
        short = int(np.diff(plan.row_starts).searchsorted(self._longest_narrow, "right"))
        if short == plan.copies:
            return steps.start(self.runner, plan, request, advance)
        wait = steps.start(self.runner, plan.part(0, short), request, advance)
        rest = steps.start(
            self.safer_than(self.runner), plan.part(short, plan.copies), request, advance
        )

        def joined() -> Fields:
            first, second = wait(), rest()
            return {name: np.concatenate([first[name], second[name]]) for name in first}

        return joined

    def _finite(self, fields: Fields, plan: Plan, request: Request) -> Fields:
        """The same fields or, if any overflowed, the plan's fields in fp32."""
        runner = self.runner
        while not _is_finite(fields):
            runner = self.safer_than(runner)
            fields = steps.start(runner, plan, request)()
        return fields

    def safer_than(self, runner: Runner) -> Runner:
        """For work that is too long for `runner`, or on which it gave a non-finite result."""
        if self._weights is None or runner is self._safer:
            raise MaskscoreError(
                "The model gives non-finite log-probabilities. Its weights hold NaN or infinity, "
                "or training diverged: load an earlier checkpoint."
            )
        with self._safer_lock, _loading(runner.device):
            self._safer = self._safer or type(runner)(self._weights, runner.device, FP32)
        return self._safer


def _is_finite(fields: Fields) -> bool:
    return all(np.isfinite(field).all() for field in fields.values())
