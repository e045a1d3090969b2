"""Runs steps on the C++ kernels, in the arithmetics that this processor is fast at."""

import torch

from maskscore.checkpoint.weights import Weights
from maskscore.engine.runner import Runner
from maskscore.ops.arithmetic import FP32, INT8_DELTAS, INT16, INT16_DELTAS, Arithmetic
from maskscore.ops.cpu import CpuOps, instruction_set
from maskscore.ops.integer import IntegerOps
from maskscore.ops.reference import ReferenceOps

_CANDIDATES = {
    "exact": [],
    "standard": [INT16, INT16_DELTAS],
    "fast": [INT8_DELTAS, INT16, INT16_DELTAS],
}


class CpuRunner(Runner):
    @staticmethod
    def candidates(precision: str) -> list[Arithmetic]:
        formats = instruction_set()[1].integer_formats.keys()
        return [each for each in _CANDIDATES[precision] if each.integer_formats <= formats]

    @staticmethod
    def reference(weights: Weights, device: torch.device) -> Runner:
        return CpuRunner(weights, device, FP32)

    def _make_ops(self) -> ReferenceOps:
        return CpuOps() if self.arithmetic == FP32 else IntegerOps(self.arithmetic)
