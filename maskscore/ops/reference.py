"""Every op in plain torch: the interface, the oracle of the kernels, and their fallback."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskscore.ops.batch import Batch
from maskscore.ops.weights import Embeddings, LayerTail, Linear, Norm

ACTIVATE: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}
_READS_AT_ONCE = 64  # bounds the twin's logits


class HeadResult(NamedTuple):
    """One entry per read. Ties between logits go to the lower id."""

    logprobs: Tensor
    normalizers: Tensor  # log-sum-exp of the logits
    entropies: Tensor
    ranks: Tensor
    predicted: Tensor
    logits: Tensor | None

    @classmethod
    def empty(cls, x: Tensor, vocabulary: int, keep_logits: bool) -> "HeadResult":
        floats = [x.new_empty(len(x), dtype=torch.float32) for _ in range(3)]
        ranks, predicted = (x.new_empty(len(x), dtype=torch.int32) for _ in range(2))
        logits = x.new_empty((len(x), vocabulary), dtype=torch.float32) if keep_logits else None
        return cls(floats[0], floats[1], floats[2], ranks, predicted, logits)


class ReferenceOps:
    """One instance per device and arithmetic.

    Activations and packed weights belong to the back end: the encoder only hands them on. A
    product gets the batch when x holds the copies' rows, and None when it holds sources or reads.
    """

    kernels = "torch"

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self.fallbacks: list[str] = []

    def place(self, weight: Tensor) -> Tensor:
        return weight.to(self.device, self.dtype).contiguous()

    def place_norm(self, norm: Norm) -> Norm:
        return Norm(norm.gain.to(self.device), norm.shift.to(self.device), norm.epsilon)

    def pack(self, linear: Linear) -> Linear:
        return Linear(self.place(linear.weight), self.place(linear.bias))

    def pack_decoder(self, decoder: Linear) -> Linear:
        """Its weight is placed already, and may be the embedding table. Its bias stays fp32."""
        return decoder

    def embed(self, batch: Batch, embeddings: Embeddings) -> Tensor:
        """The batch's source rows."""
        words = embeddings.words.index_select(0, batch.device.source_ids)
        positions = embeddings.positions.index_select(0, batch.device.source_positions)
        return _normalize(words.float() + positions, embeddings.norm).to(self.dtype)

    def expand(self, batch: Batch, sources: Tensor) -> Tensor:
        """From source rows to the rows of every copy."""
        starts = batch.device.row_starts
        rows = torch.arange(batch.shape.rows, dtype=torch.int32, device=self.device)
        copy = torch.searchsorted(starts[1:-1], rows, right=True)
        first, hide_start, hide_stop, first_masked = batch.device.copies.view(-1, 4)[copy].T
        position = rows - starts[copy]
        hidden = (position >= hide_start) & (position < hide_stop)
        source = torch.where(hidden, first_masked + position - hide_start, first + position)
        return sources.index_select(0, source * (rows < starts[-1]))

    def take(self, batch: Batch, x: Tensor) -> Tensor:
        """The rows that are read."""
        return x.index_select(0, batch.device.read_rows)

    def project(self, batch: Batch | None, x: Tensor, linear: Linear) -> Tensor:
        return F.linear(x, linear.weight, linear.bias)

    def project_activate(
        self, batch: Batch | None, x: Tensor, linear: Linear, activation: str
    ) -> Tensor:
        return ACTIVATE[activation](self.project(batch, x, linear))

    def finish_layer(
        self, batch: Batch | None, context: Tensor, x: Tensor, tail: LayerTail
    ) -> Tensor:
        x = self.add_norm(self.project(batch, context, tail.output), x, tail.attention_norm)
        inner = self.project_activate(batch, x, tail.up, tail.activation)
        return self.add_norm(self.project(batch, inner, tail.down), x, tail.final_norm)

    def project_heads(self, x: Tensor, weight: Tensor) -> Tensor:
        """x[reads, heads * inputs] through one weight[inputs, outputs] per head."""
        heads, inputs, _ = weight.shape
        by_head = torch.bmm(x.view(-1, heads, inputs).transpose(0, 1), weight)
        return by_head.transpose(0, 1).flatten(1).contiguous()

    def add_norm(self, x: Tensor, residual: Tensor | None, norm: Norm) -> Tensor:
        """May overwrite x."""
        total = x.float() if residual is None else x.float() + residual
        return _normalize(total, norm).to(self.dtype)

    def attend(self, batch: Batch, qkv: Tensor, heads: int) -> Tensor:
        """Every row attends to the rows of its copy. Queries arrive scaled."""
        queries, keys, values = qkv.chunk(3, dim=1)
        return _attend(queries, keys, values, batch.host.row_starts, batch.host.row_starts, heads)

    def attend_reads(self, batch: Batch, probes: Tensor, x: Tensor, heads: int) -> Tensor:
        """Each of probes[reads, heads * width] attends to its copy of x, as keys and as values."""
        queries = probes.view(-1, x.shape[1])
        mixed = _attend(queries, x, x, batch.host.read_starts * heads, batch.host.row_starts, 1)
        return mixed.view_as(probes)

    def head(self, x: Tensor, decoder: Linear, targets: Tensor, keep_logits: bool) -> HeadResult:
        result = HeadResult.empty(x, len(decoder.bias), keep_logits)
        ids = torch.arange(len(decoder.bias), device=self.device)
        weight = decoder.weight.float()
        for start in range(0, len(x), _READS_AT_ONCE):
            part = slice(start, start + _READS_AT_ONCE)
            target = targets[part, None].long()
            logits = F.linear(x[part].float(), weight, decoder.bias)
            own = logits.gather(1, target)
            result.normalizers[part] = logits.logsumexp(1)
            result.logprobs[part] = own[:, 0] - result.normalizers[part]
            result.entropies[part] = torch.special.entr(logits.softmax(1)).sum(1)
            result.ranks[part] = torch.where(ids < target, logits >= own, logits > own).sum(1) + 1
            result.predicted[part] = logits.argmax(1)
            if result.logits is not None:
                result.logits[part] = logits
        return result


def _normalize(x: Tensor, norm: Norm) -> Tensor:
    return F.layer_norm(x, x.shape[1:], norm.gain, norm.shift, norm.epsilon)


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_starts: np.ndarray,
    key_starts: np.ndarray,
    heads: int,
) -> Tensor:
    out = queries.new_zeros(queries.shape)
    depth = queries.shape[1] // heads
    first = 0
    # Neighbouring copies of one size form a dense tensor, which needs no padding or mask.
    for _, run in groupby(zip(np.diff(query_starts), np.diff(key_starts), strict=True)):
        count = len(list(run))
        asking = slice(query_starts[first], query_starts[first + count])
        asked = slice(key_starts[first], key_starts[first + count])
        q, k, v = (
            rows.float().reshape(count, -1, heads, depth).transpose(1, 2)
            for rows in (queries[asking], keys[asked], values[asked])
        )
        mixed = F.scaled_dot_product_attention(q, k, v, scale=1.0)
        out[asking] = mixed.transpose(1, 2).reshape(-1, heads * depth)
        first += count
    return out
