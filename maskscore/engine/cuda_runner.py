"""Runs steps on a CUDA stream of its own. The host waits only when it collects an answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from maskscore.checkpoint.weights import Weights
from maskscore.engine.batching import Budget, lay_out
from maskscore.engine.feed import Feed
from maskscore.engine.request import Request
from maskscore.engine.runner import Fields, Pending, Runner
from maskscore.engine.selfcheck import check_kernels
from maskscore.errors import first_line
from maskscore.fallback import report_fallback
from maskscore.ops.arithmetic import FP16, Arithmetic
from maskscore.ops.batch import Batch, Layout, Shape, flatten, measure
from maskscore.ops.cuda import CudaOps
from maskscore.ops.reference import HeadResult

GRAPH_ROWS = 4096  # above this, the device takes longer over a batch than the host does
MOST_GRAPHS = 64
Result = TypeVar("Result")


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    buffer: Tensor
    head: HeadResult


def _rounded(shape: Shape) -> Shape:
    """Up to powers of two, so that a few graphs serve all small batches."""
    floors = Shape(sources=64, copies=16, rows=256, reads=16, longest=16, most_reads=1)
    return Shape(
        *(max(1 << (n - 1).bit_length(), low) for n, low in zip(shape, floors, strict=True))
    )


class CudaRunner(Runner):
    ops: CudaOps
    asynchronous = True
    chunk_size = 1 << 17
    kept_logits = 1 << 27
    probe_texts = None  # a probe costs little here, and a needless fp32 costs much

    def __init__(self, weights: Weights, device: torch.device, arithmetic: Arithmetic) -> None:
        self._stream = torch.cuda.Stream(device)
        self._graphs: dict[tuple[Shape, bool], _Graph] = {}
        super().__init__(weights, device, arithmetic)
        with self.turn():
            check_kernels(self.encoder, self.batch)
        # Attention's twins follow each batch's lengths on the host, which a graph would freeze.
        if {"attend", "attend_reads"} & set(self.ops.fallbacks):
            self.ops.fallbacks.append("graphs")

    @staticmethod
    def candidates(precision: str, weights: Weights) -> list[Arithmetic]:
        return [] if precision == "exact" else [FP16]

    def _make_ops(self) -> CudaOps:
        return CudaOps(self.device, self.arithmetic.dtype)

    def _budget(self, weights: Weights) -> Budget:
        # From total memory, not free: the batches, and so the bits, are then the same every time.
        inner, width = weights.layers[0].up.weight.shape
        row_bytes = (inner + 8 * width) * self.arithmetic.dtype.itemsize
        affordable = torch.cuda.get_device_properties(self.device).total_memory // 8 // row_bytes
        rows = min(affordable, 1 << 16 if self.arithmetic == FP16 else 1 << 14)
        return Budget(rows=rows, reads=rows // 8, batches=1)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with super().turn(), torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).pin_memory().to(self.device, non_blocking=True)

    def download(self, fields: dict[str, Tensor]) -> Pending:
        # A non-blocking copy to the host lands in pinned memory.
        copies = {name: f.to("cpu", non_blocking=True, copy=True) for name, f in fields.items()}
        done = self._stream.record_event()

        def wait() -> Fields:
            done.synchronize()
            return {name: copy.numpy() for name, copy in copies.items()}

        return wait

    def run(
        self, feed: Feed, batches: list[slice], request: Request, advance: Callable[[int], None]
    ) -> Pending:
        if batches != [slice(0, feed.plan.copies)] or feed.plan.row_starts[-1] > GRAPH_ROWS:
            return super().run(feed, batches, request, advance)
        layout = lay_out(feed.plan, batches[0])
        exact = measure(layout)
        shape = _rounded(exact)
        if shape.rows <= self.budget.rows and "graphs" not in self.ops.fallbacks:
            with self.turn():
                if graph := self._graph(layout, shape, request.needs_logits):
                    graph.buffer.copy_(self.upload(flatten(layout, shape)))
                    graph.graph.replay()
                    live = (None if field is None else field[: exact.reads] for field in graph.head)
                    advance(exact.rows)
                    return self._answer(HeadResult._make(live), request)
        return super().run(feed, batches, request, advance)

    def _graph(self, layout: Layout[np.ndarray], shape: Shape, keep_logits: bool) -> _Graph | None:
        if (key := (shape, keep_logits)) in self._graphs or len(self._graphs) >= MOST_GRAPHS:
            return self._graphs.get(key)
        buffer = self.upload(flatten(layout, shape))
        batch = Batch.over(buffer, layout, shape)

        def forward() -> HeadResult:
            return self.encoder.predict(
                self.encoder.encode(batch), batch.device.targets, keep_logits
            )

        if captured := self.capture(forward, shares_memory=True):
            self._graphs[key] = _Graph(captured[0], buffer, captured[1])
        return self._graphs.get(key)

    def capture(
        self, work: Callable[[], Result], shares_memory: bool
    ) -> tuple[torch.cuda.CUDAGraph, Result] | None:
        """Does the work once, then records it. None where graphs fail.

        Graphs can share memory if each one's answer is copied out before another runs.
        """
        work()  # compiling and cuBLAS's set-up cannot be captured
        if "graphs" in self.ops.fallbacks:
            return None
        other = next(iter(self._graphs.values()), None) if shares_memory else None
        graph = torch.cuda.CUDAGraph()
        try:
            graph.capture_begin(
                pool=other.graph.pool() if other else None, capture_error_mode="thread_local"
            )
            try:
                return graph, work()
            finally:
                graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self.ops.fallbacks.append("graphs")
            report_fallback(f"CUDA graphs failed ({first_line(error)}), so short texts run slower.")
            return None

    def release_memory(self) -> None:
        with self.turn():
            self._stream.synchronize()
            self._graphs.clear()
            torch.cuda.empty_cache()
