import pytest
import torch

from maskscore.ops.arithmetic import FP16, FP32
from maskscore.ops.batch import Batch, flatten, measure
from maskscore.ops.cpu import CpuOps
from maskscore.ops.cuda import CudaOps
from maskscore.ops.native import extension
from maskscore.ops.reference import ReferenceOps
from maskscore.ops.weights import Norm
from tests.conftest import EMULATED, GPU, torch_device
from tests.support.batches import random_layout

BACK_ENDS = [
    *(pytest.param((name, "float32"), id=name) for name in extension().instruction_sets),
    *(
        pytest.param((*gpu.values, dtype), marks=gpu.marks, id=f"{gpu.values[0]}-{dtype}")
        for gpu in (GPU, EMULATED)
        for dtype in ("float16", "float32")
    ),
]


class Case:
    """A back end beside plain torch, with seeded inputs."""

    def __init__(self, ops):
        self.ops, self.plain = (
            ops,
            ReferenceOps(ops.device, FP16 if ops.dtype == torch.float16 else FP32),
        )
        self.generator = torch.Generator().manual_seed(0)

    def floats(self, *shape, scale=1.0):
        return torch.randn(shape, generator=self.generator) * scale

    def rows(self, *shape, scale=1.0):
        return self.ops.place(self.floats(*shape, scale=scale))

    def norm(self, width):
        return self.ops.place_norm(Norm(self.floats(width), self.floats(width), 1e-5))

    def batch(self, lengths, vocabulary=50):
        layout = random_layout(lengths, vocabulary)
        shape = measure(layout)
        return Batch.over(
            torch.from_numpy(flatten(layout, shape)).to(self.ops.device), layout, shape
        )

    def assert_close(self, actual, expected):
        """Two roundings of fp16, or the 32 that long fp32 sums gather, at the largest value."""
        steps = 2 if expected.dtype == torch.float16 else 32
        slack = steps * torch.finfo(expected.dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=0, atol=slack)


@pytest.fixture(params=BACK_ENDS)
def case(request, monkeypatch):
    name, dtype = request.param
    if name in extension().instruction_sets:
        monkeypatch.setenv("MASKSCORE_ISA", name)
        return Case(CpuOps())
    device = torch_device(name, request)
    return Case(CudaOps(torch.empty(0, device=device).device, FP16 if dtype == "float16" else FP32))
