"""Runs steps on one device in one arithmetic. This class serves the CPU and the torch twins."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from maskscore.checkpoint.weights import Weights
from maskscore.engine.batching import Budget
from maskscore.engine.encoder import Encoder
from maskscore.engine.request import Request
from maskscore.errors import first_line, report_fallback
from maskscore.ops.batch import Batch, Layout, flatten, measure
from maskscore.ops.cpu import CpuOps
from maskscore.ops.isolation import isolated
from maskscore.ops.reference import HeadResult, ReferenceOps

Fields = dict[str, np.ndarray]
Pending = Callable[[], Fields]  # waits for a step, and returns its answer


class Runner:
    asynchronous = False
    chunk_size = 1 << 13  # characters that are tokenised and planned together
    kept_logits = 1 << 24  # at once, where a request needs them

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._lock = threading.Lock()
        with self.turn():
            self.ops = self._make_ops()
            self.encoder = Encoder(weights, self.ops)
        self.budget = self._budget(weights)

    @staticmethod
    def dtypes(precision: str) -> tuple[torch.dtype, ...]:
        """The arithmetic for a precision, then what to use if that overflows."""
        return (torch.float32,)

    def _make_ops(self) -> ReferenceOps:
        try:
            if self.device.type == "cpu":
                return CpuOps()
        except ImportError as error:
            report_fallback(
                f"maskscore's C++ kernels are missing ({first_line(error)}), so it runs on plain "
                "torch, which is slower. Install a C++17 compiler and install maskscore again."
            )
        ops = ReferenceOps(self.device, self.dtype)
        ops.fallbacks.append("every op")
        return ops

    def _budget(self, weights: Weights) -> Budget:
        # Enough rows to repay a pass over the weights, and few enough to stay in cache. The head
        # waits for many batches' reads, because its weights are the largest.
        return Budget(rows=max(1024, 256 * torch.get_num_threads()), reads=256, batches=256)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Threads take turns by the batch: one batch already fills the device."""
        with self._lock, isolated(self.device):
            yield

    def upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def batch(self, layout: Layout[np.ndarray]) -> Batch:
        shape = measure(layout)
        return Batch.over(self.upload(flatten(layout, shape)), layout, shape)

    def run(
        self, layouts: list[Layout[np.ndarray]], request: Request, advance: Callable[[int], None]
    ) -> Pending:
        """Starts a step. `advance` is told of each batch's rows."""
        reads, targets = [], []
        for layout in layouts:
            with self.turn():
                batch = self.batch(layout)
                reads.append(self.encoder.encode(batch))
            targets.append(batch.device.targets)
            advance(batch.shape.rows)
        with self.turn():
            head = self.encoder.predict(torch.cat(reads), torch.cat(targets), request.needs_logits)
            return self._answer(head, request)

    def run_alone(
        self, layout: Layout[np.ndarray], request: Request, advance: Callable[[int], None]
    ) -> Pending:
        """Starts a plan that is a single batch, where latency counts for more than throughput."""
        return self.run([layout], request, advance)

    def _answer(self, head: HeadResult, request: Request) -> Pending:
        candidates = None if request.candidates is None else self.upload(request.candidates)
        return self._download(request.answer(head, candidates))

    def _download(self, fields: dict[str, Tensor]) -> Pending:
        return lambda: {name: field.cpu().numpy() for name, field in fields.items()}

    def release_memory(self) -> None:
        """Called after the device ran out."""
