"""activation(x[rows, inputs] @ weight[outputs, inputs]' + bias) in fp16, rounded once.

The product before the activation is never stored.
"""

import triton
import triton.language as tl
from torch import Tensor

from maskscore.kernels.options import options

FEW_ROWS = 512  # up to here, large tiles would leave most of the multiprocessors idle


@triton.jit
def tile_product(
    x: tl.tensor,
    weight: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_count: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """x[rows] @ weight[columns]', summed in fp32. Indices past the edge repeat the last row."""
    k = tl.arange(0, BLOCK_K)
    left = x + tl.minimum(rows, row_count - 1).to(tl.int64)[:, None] * INPUTS + k[None, :]
    right = weight + tl.minimum(columns, OUTPUTS - 1).to(tl.int64)[None, :] * INPUTS + k[:, None]
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for start in range(0, INPUTS, BLOCK_K):
        if INPUTS % BLOCK_K == 0:
            a = tl.load(left + start)
            b = tl.load(right + start)
        else:
            a = tl.load(left + start, mask=start + k[None, :] < INPUTS, other=0.0)
            b = tl.load(right + start, mask=start + k[:, None] < INPUTS, other=0.0)
        total = tl.dot(a, b, total)
    return total


@triton.jit
def _activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """The formulas of csrc/cpu/activation.h: a quarter of the instructions of `tl.erf`."""
    a = tl.abs(x)
    y = tl.where(x < 0, 0.0, x)
    if ACTIVATION == "gelu":
        p = ((a * -0.00047885266 + 0.0071269537) * a - 0.051944697) * a - 0.45984855
        y -= a * tl.exp2((p * a - 1.1508638) * a - 1.0000245)
    if ACTIVATION == "gelu_tanh":
        tail = tl.exp(a * (a * a * 0.044715 + 1.0) * (-2 * 0.7978845608))
        y -= a * tail / (tail + 1.0)
    return y


@triton.jit(do_not_specialize=["row_count"])
def _project_activate(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    # Columns vary fastest: the weights stay in L2, and x is fetched once.
    across = tl.cdiv(OUTPUTS, BLOCK)
    rows = tl.program_id(0) // across * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)
    total = tile_product(x, weight, rows, columns, row_count, OUTPUTS, INPUTS, BLOCK_K)
    total += tl.load(bias + columns, mask=columns < OUTPUTS, other=0.0).to(tl.float32)[None, :]
    tl.store(
        out + rows.to(tl.int64)[:, None] * OUTPUTS + columns[None, :],
        _activate(total, ACTIVATION).to(out.dtype.element_ty),
        mask=(rows < row_count)[:, None] & (columns < OUTPUTS)[None, :],
    )


def project_activate(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    rows, (outputs, inputs) = len(x), weight.shape
    if rows <= FEW_ROWS:
        block, block_k, warps = 64, 64, 4
    else:
        # Two of these fit a Hopper multiprocessor, so one's GELU overlaps the other's product.
        block, block_k, warps = 128, 64, 8
    out = x.new_empty((rows, outputs))
    grid = (triton.cdiv(rows, block) * triton.cdiv(outputs, block),)
    _project_activate[grid](
        *(x, weight, bias, out, rows, outputs, inputs, activation, block, block_k),
        **options(warps, stages=3),
    )
    return out


@triton.jit
def _gate(
    x: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, places = columns < WIDTH, x + row * (2 * WIDTH) + columns
    values = tl.load(places, mask=inside, other=0.0).to(tl.float32)
    gates = tl.load(places + WIDTH, mask=inside, other=0.0).to(tl.float32)
    y = _activate(values, ACTIVATION) * gates
    tl.store(out + row * WIDTH + columns, y.to(out.dtype.element_ty), mask=inside)


def gate(x: Tensor, activation: str) -> Tensor:
    """activation(x[:, :width]) * x[:, width:]."""
    rows, width, block = len(x), x.shape[1] // 2, 512
    out = x.new_empty((rows, width))
    _gate[(rows, triton.cdiv(width, block))](x, out, width, activation, block, **options(2))
    return out
