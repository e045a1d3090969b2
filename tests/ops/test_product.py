import pytest
import torch

from maskscore.ops.arithmetic import SPLIT_FP16
from maskscore.ops.cuda import CudaOps
from maskscore.ops.reference import ReferenceOps
from maskscore.ops.weights import ACTIVATIONS, Linear
from tests.ops.conftest import Case


def both(case, x, linear, activation):
    return (
        ops.project_activate(None, x, ops.pack(linear), activation)
        for ops in (case.ops, case.plain)
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 128, 64), (67, 52, 77), (531, 70, 131)]
)
def test_project_activate(case, activation, rows, inputs, outputs):
    linear = Linear(case.floats(outputs, inputs, scale=0.2), case.floats(outputs))
    case.assert_close(*both(case, case.rows(rows, inputs), linear, activation))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_far_from_zero_and_keep_nan(case, activation):
    values = torch.cat([torch.linspace(-9, 9, 250), torch.tensor([-6e4, -50, 50, 6e4, torch.nan])])
    linear = Linear(torch.zeros(len(values), 16), values)
    actual, expected = both(case, case.rows(2, 16), linear, activation)
    step = torch.finfo(expected.dtype).eps
    torch.testing.assert_close(actual, expected, rtol=2 * step, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 3, 5), (67, 700, 77)])
def test_split_fp16_is_nearly_fp32(gpu, rows, inputs, outputs):
    case = Case(CudaOps(torch.empty(0, device=gpu).device, SPLIT_FP16))
    plain = ReferenceOps(case.ops.device, SPLIT_FP16)
    x, linear = (
        case.rows(rows, inputs),
        Linear(*(case.floats(*s, scale=0.03) for s in ((outputs, inputs), (outputs,)))),
    )
    actual = case.ops.project(None, x, case.ops.pack(linear))
    case.assert_close(actual, plain.project(None, x, plain.pack(linear)))
    case.assert_close(actual, case.plain.project(None, x, case.plain.pack(linear)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("width", [3, 77, 1152])
def test_gate(case, activation, width):
    x = case.rows(19, 2 * width)
    case.assert_close(case.ops.gate(x, activation), case.plain.gate(x, activation))
