"""Takes plans through a method and the head, with one queue of steps in flight."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from maskscore.engine.batching import Batcher
from maskscore.engine.devices.host import Device, Download
from maskscore.engine.methods.direct import Method
from maskscore.engine.plan import Plan
from maskscore.engine.request import Fields, Request
from maskscore.errors import MaskscoreError

_STEPS_IN_FLIGHT = 8  # enough to keep a GPU busy while the host tokenises


class Task:
    """A plan, the method that computes it, and its answers so far: one entry per read."""

    def __init__(self, method: Method, plan: Plan, request: Request) -> None:
        self.method, self.plan, self.request = method, plan, request
        self.fields = request.allocate(len(plan.read_positions))
        self.launched = 0  # copies
        self.steps_in_flight = 0


class _Step(NamedTuple):
    """Some batches, and one run of the head on all their reads."""

    task: Task
    reads: slice
    download: Download


def out_of_memory(device: Device, what: str) -> MaskscoreError:
    return MaskscoreError(
        f"{device.torch_device} has too little free memory for {what}. Free some, or use "
        "device 'cpu'."
    )


def make_room(device: Device, batcher: Batcher, longest: int) -> None:
    """After memory ran out. `longest` is the most rows of a copy that is still to do."""
    if not batcher.back_off():
        raise out_of_memory(device, f"one copy of {longest} tokens")
    device.release_memory()


class Schedule:
    """Belongs to one call."""

    def __init__(self) -> None:
        self._in_flight: deque[_Step] = deque()

    def launch(self, task: Task) -> Iterator[slice]:
        """Launches every copy, and yields those of each batch in turn."""
        method, plan, told = task.method, task.plan, 0
        budget = method.budget
        if task.request.needs_logits:
            most = max(method.device.kept_logits // method.network.vocabulary, 1)
            budget = budget._replace(reads=min(budget.reads, most))
        batcher = Batcher(budget)
        while task.launched < plan.copies:
            try:
                for copies in self._launch_rest(task, batcher):
                    if copies.stop > told:  # a batch may be done again
                        yield slice(told, told := copies.stop)
                return
            except torch.OutOfMemoryError:
                pass  # recover outside the handler, whose traceback holds the tensors
            make_room(method.device, batcher, int(np.diff(plan.row_starts).max()))

    def launch_all(self, task: Task) -> None:
        for _ in self.launch(task):
            pass

    def collect(self, task: Task) -> Fields:
        """Waits for a task that has been launched, and gives one entry per scored token."""
        while task.steps_in_flight:
            self._collect_step()
        return {name: field[task.plan.read_of_token] for name, field in task.fields.items()}

    def _launch_rest(self, task: Task, batcher: Batcher) -> Iterator[slice]:
        plan, device = task.plan, task.method.device
        batches = task.method.encode(plan, slice(task.launched, plan.copies), batcher)
        held: list[Tensor] = []
        stop = task.launched
        while stop < plan.copies:
            with device.turn():
                copies, reads = next(batches)
            if held and sum(map(len, held)) + len(reads) > batcher.reads:
                self._launch_head(task, held, stop)
                batcher.recover()
                held = []
            held.append(reads)
            stop = copies.stop
            yield copies
        self._launch_head(task, held, stop)

    def _launch_head(self, task: Task, held: list[Tensor], stop: int) -> None:
        plan, request, device = task.plan, task.request, task.method.device
        with device.turn():
            targets = device.upload(plan.targets(slice(task.launched, stop)))
            head = task.method.network.predict(torch.cat(held), targets, request.needs_logits)
            candidates = None if request.candidates is None else device.upload(request.candidates)
            download = device.download(request.answer(head, candidates))
        reads = slice(plan.read_starts[task.launched], plan.read_starts[stop])
        self._in_flight.append(_Step(task, reads, download))
        task.launched = stop
        task.steps_in_flight += 1
        if len(self._in_flight) > _STEPS_IN_FLIGHT:
            self._collect_step()

    def _collect_step(self) -> None:
        task, reads, download = self._in_flight.popleft()
        for name, values in download.wait().items():
            task.fields[name][reads] = values
        task.steps_in_flight -= 1


def run(method: Method, plan: Plan) -> Fields:
    """One plan from start to end."""
    schedule, task = Schedule(), Task(method, plan, Request())
    schedule.launch_all(task)
    return schedule.collect(task)
