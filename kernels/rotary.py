"""Rotates the queries and keys of qkv[rows, 3 * width] by their positions, in place and in fp32."""

import triton
import triton.language as tl
from torch import Tensor

from maskscore.kernels.options import options

_PAIRS = 256  # of neighbouring channels, in one program


@triton.jit(do_not_specialize=["longest"])
def _rotate(
    qkv: tl.tensor,
    row_starts: tl.tensor,
    table: tl.tensor,
    positions: tl.tensor,
    longest: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    copy, position = tl.program_id(0) // longest, tl.program_id(0) % longest
    row = tl.load(row_starts + copy) + position
    if row >= tl.load(row_starts + copy + 1):
        return
    if positions is not None:  # the copy has only some of its rows
        position = tl.load(positions + row)
    columns = tl.program_id(1) * (2 * PAIRS) + tl.arange(0, 2 * PAIRS)
    inside, places = columns < 2 * WIDTH, qkv + row.to(tl.int64) * (3 * WIDTH) + columns
    x, y = tl.split(tl.reshape(tl.load(places, mask=inside, other=0.0).to(tl.float32), (PAIRS, 2)))
    cosine, sine = tl.split(
        tl.reshape(tl.load(table + position * HEAD_DIM + columns % HEAD_DIM), (PAIRS, 2))
    )
    rotated = tl.reshape(tl.join(x * cosine - y * sine, x * sine + y * cosine), (2 * PAIRS,))
    tl.store(places, rotated.to(qkv.dtype.element_ty), mask=inside)


def rotate(
    qkv: Tensor, row_starts: Tensor, longest: int, table: Tensor, positions: Tensor | None
) -> None:
    width, head_dim = qkv.shape[1] // 3, 2 * table.shape[1]
    grid = ((len(row_starts) - 1) * longest, triton.cdiv(width, _PAIRS))
    _rotate[grid](qkv, row_starts, table, positions, longest, width, head_dim, _PAIRS, **options(2))
