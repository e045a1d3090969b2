"""Ranks the rows of a window by how much they matter to one of its copies.

A row's influence is how much the mask changes it, times how much the read depends on it. Both are
rolled out through the base's attention, and the product is summed over the layers.
"""

import torch
from torch import Tensor

_SHARE_OF_ATTENTION = 0.5  # in what a layer adds to a row, beside the row itself


def attention_flow(qkv: Tensor, heads: int, is_real: Tensor) -> Tensor:
    """[windows, row, other]: the share of its attention's output that a row takes from the other.

    qkv is [windows, rows, 3 * width], and `is_real` is false for rows that only pad a window.
    """
    queries, keys, values = qkv.float().unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    scores = (queries @ keys.mT).masked_fill_(~is_real[:, None, None], -torch.inf)
    # In squares, since the parts of an output point in unrelated directions.
    flow = scores.softmax(3).mul_(values.norm(dim=3)[:, :, None]).square_().sum(1)
    return flow / flow.sum(2, keepdim=True).clamp(min=1e-30) * is_real[:, :, None]


def influence(flows: list[Tensor], hidden: Tensor, read: Tensor) -> Tensor:
    """[windows, copies, rows], as are `hidden` and `read`, which are 1 at those rows."""
    needs = [read]
    for flow in reversed(flows[2:]):
        needs.append(needs[-1].baddbmm(needs[-1], flow, alpha=_SHARE_OF_ATTENTION))
    changed, total = hidden, torch.zeros_like(hidden)
    for flow in flows[:-1]:
        changed = changed.baddbmm(changed, flow.mT, alpha=_SHARE_OF_ATTENTION)
        total.addcmul_(changed, needs.pop())
    return total
