"""Runs steps on one device in one arithmetic. This class uses the torch twins."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskscore.checkpoint.weights import Weights
from maskscore.engine.batching import Budget
from maskscore.engine.encoder import Encoder
from maskscore.engine.feed import DeltaFeed, Feed
from maskscore.engine.plan import Plan
from maskscore.engine.request import Request
from maskscore.ops.arithmetic import FP32, Arithmetic
from maskscore.ops.batch import Batch, Layout, flatten, measure
from maskscore.ops.isolation import isolated
from maskscore.ops.reference import HeadResult, ReferenceOps

Fields = dict[str, np.ndarray]
Pending = Callable[[], Fields]  # waits for a step, and returns its answer


class Runner:
    asynchronous = False
    chunk_size = 1 << 13  # characters that are tokenised and planned together
    kept_logits = 1 << 24  # at once, where a request needs them
    probe_texts: int | None = 6  # None for all of them

    def __init__(self, weights: Any, device: torch.device, arithmetic: Arithmetic) -> None:
        self.device, self.arithmetic = device, arithmetic
        self._lock = threading.Lock()
        with self.turn():
            self.ops = self._make_ops()
            self.encoder = self._make_encoder(weights)
        self.budget = self._budget(weights)
        self.most_reads_with_logits = self.kept_logits // weights.vocabulary

    @staticmethod
    def candidates(precision: str, weights: Weights) -> list[Arithmetic]:
        """What might keep the promise and is faster than fp32, fastest first."""
        return []

    @staticmethod
    def reference(weights: Weights, device: torch.device) -> "Runner":
        """fp32 for the probe, with nothing to compile."""
        return Runner(weights, device, FP32)

    def _make_ops(self) -> ReferenceOps:
        ops = ReferenceOps(self.device, self.arithmetic.dtype)
        ops.fallbacks.append("every op")
        return ops

    def _make_encoder(self, weights: Weights) -> Encoder:
        return Encoder(weights, self.ops)

    def _budget(self, weights: Weights) -> Budget:
        # Enough rows to repay a pass over the weights, and few enough to stay in cache. With deltas
        # the masked rows make a pass of their own. The head waits for many batches' reads, because
        # its weights are the largest.
        rows = max(torch.get_num_threads(), 2) * (1024 if self.arithmetic.deltas else 512)
        rows = min(rows * max(768 // weights.width, 1), 8192)
        return Budget(rows=rows, reads=rows // 4, batches=256)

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

    def feed(self, plan: Plan) -> Feed:
        return (DeltaFeed if self.arithmetic.deltas else Feed)(self, plan)

    def run(
        self, feed: Feed, batches: list[slice], request: Request, advance: Callable[[int], None]
    ) -> Pending:
        """Starts a step. `advance` is told of each batch's rows."""
        reads, targets = [], []
        for copies in batches:
            with self.turn():
                batch = feed.batch(copies)
                reads.append(self.encoder.encode(batch))
            targets.append(batch.device.targets)
            advance(batch.shape.rows)
        with self.turn():
            head = self.encoder.predict(torch.cat(reads), torch.cat(targets), request.needs_logits)
            return self._answer(head, request)

    def _answer(self, head: HeadResult, request: Request) -> Pending:
        candidates = None if request.candidates is None else self.upload(request.candidates)
        return self.download(request.answer(head, candidates))

    def download(self, fields: dict[str, Tensor]) -> Pending:
        return lambda: {name: field.cpu().numpy() for name, field in fields.items()}

    def release_memory(self) -> None:
        """Called after the device ran out."""
