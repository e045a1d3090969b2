import pytest
import torch

from maskscore.ops import cpu
from maskscore.ops.weights import ACTIVATIONS, Linear


def both(case, x, linear, activation):
    return (
        ops.project_activate(None, x, ops.pack(linear), activation) for ops in (case.ops, case.twin)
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


def test_products_without_onednn(monkeypatch):
    monkeypatch.setattr(cpu, "_has_onednn", lambda: False)
    ops, linear = cpu.CpuOps(), Linear(torch.eye(5), torch.ones(5))
    assert "BLAS" in ops.kernels
    assert torch.equal(ops.project(None, torch.eye(5), ops.pack(linear)), torch.eye(5) + 1)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("width", [3, 77, 1152])
def test_gate(case, activation, width):
    x = case.rows(19, 2 * width)
    case.assert_close(case.ops.gate(x, activation), case.twin.gate(x, activation))
