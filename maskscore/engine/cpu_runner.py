"""Runs steps on the C++ kernels, in the arithmetics that this processor is fast at."""

import torch

from maskscore.checkpoint.weights import Weights
from maskscore.engine.runner import Runner
from maskscore.ops.arithmetic import FP32, INT7_DELTAS, INT8_DELTAS, INT16, INT16_DELTAS, Arithmetic
from maskscore.ops.cpu import CpuOps, instruction_set
from maskscore.ops.formats import FormatOps
from maskscore.ops.reference import ReferenceOps

_CANDIDATES = {
    "exact": [],
    "standard": [INT16, INT16_DELTAS],
    "fast": [INT7_DELTAS, INT8_DELTAS, INT16, INT16_DELTAS],
}


_NARROWEST_FOR_DELTAS = 256  # in narrower models the products are too small a part of the work


class _OnePassRunner(Runner):
    def _make_ops(self) -> ReferenceOps:
        return CpuOps(prepack=False)


class CpuRunner(Runner):
    @staticmethod
    def candidates(precision: str, weights: Weights) -> list[Arithmetic]:
        formats = instruction_set()[1].formats.keys()
        return [
            each
            for each in _CANDIDATES[precision]
            if each.integer_formats <= formats
            and not (weights.is_fragile and each.deltas in ("int7", "int8"))
            and (weights.width >= _NARROWEST_FOR_DELTAS or not each.deltas)
        ]

    @staticmethod
    def reference(weights: Weights, device: torch.device) -> Runner:
        return _OnePassRunner(weights, device, FP32)

    def _make_ops(self) -> ReferenceOps:
        return FormatOps(self.arithmetic)
