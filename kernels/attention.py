"""softmax(Q K') V within each copy and head, over packed rows. Scores are never stored.

A program takes one tile of a copy's queries and at most BLOCK_D columns of one head's output.
Heads deeper than that repeat the scores for each part, so that the sums stay in registers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from maskscore.kernels.options import options

TILES = (16, 32, 64)  # the first that holds the longest copy, or the last


@triton.jit
def _load_rows(
    base: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    STRIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    inside = (rows < count)[:, None] & (columns < DEPTH)[None, :]
    return tl.load(base + rows[:, None] * STRIDE + columns[None, :], mask=inside, other=0.0)


@triton.jit(do_not_specialize=["tiles"])
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    query_starts: tl.tensor,
    key_starts: tl.tensor,
    tiles: tl.tensor,
    QUERIES_PER_START: tl.constexpr,
    STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    REACH: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    PARTS: tl.constexpr = (DEPTH + BLOCK_D - 1) // BLOCK_D
    program = tl.program_id(0)
    tile, part = program % tiles, program // tiles % PARTS
    head, copy = program // (tiles * PARTS) % HEADS, program // (tiles * PARTS * HEADS)

    first_query = tl.load(query_starts + copy) * QUERIES_PER_START
    query_count = tl.load(query_starts + copy + 1) * QUERIES_PER_START - first_query
    if tile * BLOCK_Q >= query_count:
        return
    first_key = tl.load(key_starts + copy)
    key_count = tl.load(key_starts + copy + 1) - first_key
    queries += first_query.to(tl.int64) * STRIDE + head * DEPTH
    keys += first_key.to(tl.int64) * STRIDE + head * DEPTH
    values += first_key.to(tl.int64) * STRIDE + head * DEPTH

    rows = tile * BLOCK_Q + tl.arange(0, BLOCK_Q)
    depths = tl.arange(0, BLOCK_D)
    columns = part * BLOCK_D + depths
    if PARTS == 1:
        q = _load_rows(queries, rows, query_count, depths, STRIDE, DEPTH)
    # Finite, since a row may see none of a tile's keys.
    highest = tl.full((BLOCK_Q,), -1e30, tl.float32)
    total = tl.zeros((BLOCK_Q,), tl.float32)
    mixed = tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    first_seen, seen_stop = 0, key_count
    if REACH is not None:
        first_seen = tl.maximum(tile * BLOCK_Q - REACH, 0)
        seen_stop = tl.minimum((tile + 1) * BLOCK_Q + REACH, key_count)
    for start in range(first_seen, seen_stop, BLOCK_K):
        key_rows = start + tl.arange(0, BLOCK_K)
        if PARTS == 1:
            k = _load_rows(keys, key_rows, key_count, depths, STRIDE, DEPTH)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        else:
            scores = tl.zeros((BLOCK_Q, BLOCK_K), tl.float32)
            for depth in range(0, DEPTH, BLOCK_D):
                q = _load_rows(queries, rows, query_count, depth + depths, STRIDE, DEPTH)
                k = _load_rows(keys, key_rows, key_count, depth + depths, STRIDE, DEPTH)
                scores = tl.dot(q, tl.trans(k), scores, input_precision="ieee")
        scores = tl.where((key_rows < key_count)[None, :], scores * 1.44269504, float("-inf"))
        if REACH is not None:
            ahead = (key_rows + REACH)[None, :] - rows[:, None]  # wraps round if far behind
            scores = tl.where(ahead.to(tl.uint32) <= 2 * REACH, scores, float("-inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights = tl.exp2(scores - new_highest[:, None])
        decay = tl.exp2(highest - new_highest)
        highest = new_highest
        total = total * decay + tl.sum(weights, 1)
        v = _load_rows(values, key_rows, key_count, columns, STRIDE, DEPTH)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * decay[:, None], input_precision="ieee")

    out += first_query.to(tl.int64) * (HEADS * DEPTH) + head * DEPTH
    tl.store(
        out + rows[:, None] * (HEADS * DEPTH) + columns[None, :],
        (mixed * (1.0 / total)[:, None]).to(out.dtype.element_ty),
        mask=(rows < query_count)[:, None] & (columns < DEPTH)[None, :],
    )


def _launch(
    qkv: tuple[Tensor, ...],
    query_starts: Tensor,
    key_starts: Tensor,
    queries_per_start: int,
    most_queries: int,
    heads: int,
    block_q: int,
    block_k: int,
    reach: int | None = None,
) -> Tensor:
    queries = qkv[0]
    depth = queries.shape[1] // heads
    deepest = 128
    if queries.dtype == torch.float32:  # without tensor cores, whole operands sit in registers
        block_q, block_k, deepest = min(block_q, 32), 16, 64
    block_d = min(max(triton.next_power_of_2(depth), 16), deepest)
    # Deep heads need more warps to share the registers, or some architecture spills.
    warps = 8 if depth > block_d else 1 if block_k * queries.itemsize <= 32 else 4
    tiles = triton.cdiv(most_queries, block_q)
    out = queries.new_empty(queries.shape)
    _attend[((len(key_starts) - 1) * heads * triton.cdiv(depth, block_d) * tiles,)](
        *(*qkv, out, query_starts, key_starts, tiles, queries_per_start, queries.stride(0)),
        *(heads, depth, reach, block_q, block_k, block_d),
        **options(warps, stages=2),
    )
    return out


def attend(qkv: Tensor, row_starts: Tensor, longest: int, heads: int, reach: int | None) -> Tensor:
    block = next((tile for tile in TILES if longest <= tile), TILES[-1])
    return _launch(
        qkv.chunk(3, dim=1), row_starts, row_starts, 1, longest, heads, block, block, reach
    )


def attend_reads(
    probes: Tensor, x: Tensor, read_starts: Tensor, row_starts: Tensor, most_reads: int
) -> Tensor:
    """A read's probes are so many queries of a single head, as deep as x is wide."""
    per_read = probes.shape[1] // x.shape[1]
    qkv = (probes.view(-1, x.shape[1]), x, x)
    mixed = _launch(qkv, read_starts, row_starts, per_read, most_reads * per_read, 1, 16, 32)
    return mixed.view_as(probes)
