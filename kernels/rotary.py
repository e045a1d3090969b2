"""Turns the queries and keys of qkv[rows, 3 * width] by their positions, in place and in fp32."""

import triton
import triton.language as tl
from torch import Tensor

from maskscore.kernels.options import options

_PAIRS = 256  # of neighbouring channels, in one program


@triton.jit(do_not_specialize=["longest"])
def _rotate(
    qkv: tl.tensor,
    row_starts: tl.tensor,
    turns: tl.tensor,
    longest: tl.tensor,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    copy, position = tl.program_id(0) // longest, tl.program_id(0) % longest
    row = tl.load(row_starts + copy) + position
    if row >= tl.load(row_starts + copy + 1):
        return
    columns = tl.program_id(1) * (2 * PAIRS) + tl.arange(0, 2 * PAIRS)
    inside, places = columns < 2 * WIDTH, qkv + row.to(tl.int64) * (3 * WIDTH) + columns
    x, y = tl.split(tl.reshape(tl.load(places, mask=inside, other=0.0).to(tl.float32), (PAIRS, 2)))
    cosine, sine = tl.split(
        tl.reshape(tl.load(turns + position * DEPTH + columns % DEPTH), (PAIRS, 2))
    )
    turned = tl.reshape(tl.join(x * cosine - y * sine, x * sine + y * cosine), (2 * PAIRS,))
    tl.store(places, turned.to(qkv.dtype.element_ty), mask=inside)


def rotate(qkv: Tensor, row_starts: Tensor, longest: int, turns: Tensor) -> None:
    width, depth = qkv.shape[1] // 3, 2 * turns.shape[1]
    grid = ((len(row_starts) - 1) * longest, triton.cdiv(width, _PAIRS))
    _rotate[grid](qkv, row_starts, turns, longest, width, depth, _PAIRS, **options(2))
