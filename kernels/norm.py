"""x[rows, width] = layer_norm(x + residual), in place and in fp32. The sum may be kept."""

import triton
import triton.language as tl
from torch import Tensor

from maskscore.kernels.options import options


@triton.jit
def _add_norm(
    x: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    epsilon: tl.tensor,
    KEEPS_SUM: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    offsets = tl.program_id(0).to(tl.int64) * WIDTH + columns
    total = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
    if residual is not None:
        total += tl.load(residual + offsets, mask=inside, other=0.0).to(tl.float32)
        if KEEPS_SUM:
            tl.store(residual + offsets, total, mask=inside)
    centred = tl.where(inside, total - tl.sum(total) / WIDTH, 0.0)
    unit = centred * tl.rsqrt(tl.sum(centred * centred) / WIDTH + epsilon)
    y = unit * tl.load(gain + columns, mask=inside) + tl.load(shift + columns, mask=inside)
    tl.store(x + offsets, y.to(x.dtype.element_ty), mask=inside)


def add_norm(
    x: Tensor, residual: Tensor | None, gain: Tensor, shift: Tensor, epsilon: float, keeps_sum: bool
) -> Tensor:
    rows, width = x.shape
    block = triton.next_power_of_2(width)
    warps = min(max(block // 512, 1), 8)
    _add_norm[(rows,)](x, residual, gain, shift, epsilon, keeps_sum, width, block, **options(warps))
    return x
