"""Takes one plan through a runner, step by step, halving the batch when memory runs out."""

from collections import deque
from collections.abc import Callable

import torch

from maskscore.engine.batching import next_step
from maskscore.engine.plan import Plan
from maskscore.engine.request import Request
from maskscore.engine.runner import Fields, Pending, Runner
from maskscore.errors import MaskscoreError

_STEPS_IN_FLIGHT = 8  # enough to keep a GPU busy while the host tokenises


def out_of_memory(device: torch.device, what: str) -> MaskscoreError:
    return MaskscoreError(
        f"{device} has too little free memory for {what}. Free some, or use device 'cpu'."
    )


def start(
    runner: Runner, plan: Plan, request: Request, advance: Callable[[int], None] = lambda rows: None
) -> Pending:
    """Launches every step. The result waits for the last ones, and gives one entry per read."""
    fields = request.allocate(len(plan.read_positions))
    steps: deque[tuple[slice, Pending]] = deque()

    def collect(leaving: int = 0) -> Fields:
        while len(steps) > leaving:
            reads, wait = steps.popleft()
            for name, values in wait().items():
                fields[name][reads] = values
        return fields

    feed, first = runner.feed(plan), 0
    while first < plan.copies:
        budget = runner.budget
        if request.needs_logits:
            budget = budget._replace(reads=min(budget.reads, runner.most_reads_with_logits))
        batches = next_step(plan, first, budget, feed.breaks)
        try:
            pending = runner.run(feed, batches, request, advance)
        except torch.OutOfMemoryError:
            pending = None  # recover outside the handler, whose traceback holds the tensors
        if pending is None:
            halve(
                runner,
                max(int(plan.row_starts[b.stop] - plan.row_starts[b.start]) for b in batches),
            )
            continue
        stop = batches[-1].stop
        steps.append((slice(plan.read_starts[first], plan.read_starts[stop]), pending))
        collect(leaving=_STEPS_IN_FLIGHT)
        first = stop
    return collect


def halve(runner: Runner, rows: int) -> None:
    if rows > runner.budget.rows:  # only a single copy exceeds the budget
        raise out_of_memory(runner.device, f"one copy of {rows} tokens")
    runner.release_memory()
    runner.budget = runner.budget._replace(rows=rows // 2)
