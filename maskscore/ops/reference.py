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
from maskscore.ops.weights import Attention, Embeddings, LayerTail, Linear, Norm

ACTIVATE: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}
_READS_AT_ONCE = 64  # bounds the twin's logits
KEPT_IN_TRAINING = 1 - 0.15 * 0.8  # the share of ESM's tokens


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

    @classmethod
    def of(cls, logits: Tensor, targets: Tensor) -> "HeadResult":
        ids, target = torch.arange(logits.shape[1], device=logits.device), targets[:, None].long()
        own, normalizers = logits.gather(1, target), logits.logsumexp(1)
        entropies = torch.special.entr(logits.softmax(1)).sum(1)
        ranks = torch.where(ids < target, logits >= own, logits > own).sum(1) + 1
        return cls(
            own[:, 0] - normalizers,
            normalizers,
            entropies,
            ranks.int(),
            logits.argmax(1).int(),
            logits,
        )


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
        if embeddings.positions is None:
            return self.add_norm(words, None, embeddings.norm) if embeddings.norm else words
        assert embeddings.norm
        positions = embeddings.positions.index_select(0, batch.device.source_positions)
        return _normalize(words.float() + positions, embeddings.norm).to(self.dtype)

    def expand(self, batch: Batch, sources: Tensor) -> Tensor:
        """From source rows to the rows of every copy."""
        return sources.index_select(0, _places(batch).sources)

    def rescale_for_token_dropout(self, batch: Batch, x: Tensor, dropped_id: int) -> Tensor:
        """Scales each copy by the share of it that is not dropped, as ESM does. Overwrites x."""
        places = _places(batch)
        is_kept = (batch.device.source_ids[places.sources] != dropped_id) & places.is_real
        kept = torch.zeros(batch.shape.copies, dtype=torch.float32, device=self.device)
        kept.index_add_(0, places.copies, is_kept.float())
        scales = KEPT_IN_TRAINING * batch.device.row_starts.diff() / kept.clamp(min=1)
        return x.mul_(scales[places.copies, None])

    def begin_stream(self, x: Tensor) -> Tensor:
        """A copy in fp32, since a stream that no norm holds down grows large."""
        return x.to(torch.float32, copy=True)

    def take(self, batch: Batch, x: Tensor) -> Tensor:
        """The rows that are read."""
        return x.index_select(0, batch.device.read_rows)

    def project(self, batch: Batch | None, x: Tensor, linear: Linear) -> Tensor:
        return F.linear(x, linear.weight, linear.bias)

    def project_activate(
        self, batch: Batch | None, x: Tensor, linear: Linear, activation: str
    ) -> Tensor:
        return ACTIVATE[activation](self.project(batch, x, linear))

    def gate(self, x: Tensor, activation: str) -> Tensor:
        """The first half of each row, activated, times the second."""
        values, gates = x.float().chunk(2, dim=1)
        return (ACTIVATE[activation](values) * gates).to(self.dtype)

    def finish_layer(
        self, batch: Batch | None, context: Tensor, residual: Tensor, tail: LayerTail
    ) -> Tensor:
        """The next layer's input. Where the layer keeps a stream, `residual` is it, and grows."""
        keeps = tail.is_pre_norm
        x = self.add_norm(
            self.project(batch, context, tail.output), residual, tail.attention_norm, keeps
        )
        if tail.is_gated:
            inner = self.gate(self.project(batch, x, tail.up), tail.activation)
        else:
            inner = self.project_activate(batch, x, tail.up, tail.activation)
        change = self.project(batch, inner, tail.down)
        return self.add_norm(change, residual if keeps else x, tail.final_norm, keeps)

    def project_heads(self, x: Tensor, weight: Tensor) -> Tensor:
        """x[reads, heads * inputs] through one weight[inputs, outputs] per head."""
        heads, inputs, _ = weight.shape
        by_head = torch.bmm(x.view(-1, heads, inputs).transpose(0, 1), weight)
        return by_head.transpose(0, 1).flatten(1).contiguous()

    def add_norm(
        self, x: Tensor, residual: Tensor | None, norm: Norm, keeps_sum: bool = False
    ) -> Tensor:
        """May overwrite x. With `keeps_sum`, the residual is fp32, and becomes the sum."""
        total = x.float()
        if residual is not None:
            total = residual.add_(total) if keeps_sum else total + residual
        return _normalize(total, norm).to(self.dtype)

    def attend(self, batch: Batch, qkv: Tensor, attention: Attention) -> Tensor:
        """Every row attends to the rows of its copy. Queries arrive scaled. May overwrite qkv."""
        queries, keys, values = qkv.chunk(3, dim=1)
        if attention.rotary is not None:
            turns = torch.view_as_complex(attention.rotary)[_places(batch).positions, None]
            queries, keys = (_rotate(x, turns) for x in (queries, keys))
        starts = batch.host.row_starts
        return _attend(
            queries, keys, values, starts, starts, attention.heads, attention.sliding_window
        )

    def attend_reads(self, batch: Batch, probes: Tensor, x: Tensor, heads: int) -> Tensor:
        """Each of probes[reads, heads * width] attends to its copy of x, as keys and as values."""
        queries = probes.view(-1, x.shape[1])
        mixed = _attend(queries, x, x, batch.host.read_starts * heads, batch.host.row_starts, 1)
        return mixed.view_as(probes)

    def head(self, x: Tensor, decoder: Linear, targets: Tensor, keep_logits: bool) -> HeadResult:
        result = HeadResult.empty(x, len(decoder.bias), keep_logits)
        weight = decoder.weight.float()
        for start in range(0, len(x), _READS_AT_ONCE):
            part = slice(start, start + _READS_AT_ONCE)
            logits = F.linear(x[part].float(), weight, decoder.bias)
            for field, values in zip(result, HeadResult.of(logits, targets[part]), strict=True):
                if field is not None and values is not None:
                    field[part] = values
        return result


class _Places(NamedTuple):
    """For each row of a batch. Rows that only pad it get valid indices."""

    copies: Tensor
    positions: Tensor
    sources: Tensor
    is_real: Tensor


def _places(batch: Batch) -> _Places:
    starts = batch.device.row_starts
    rows = torch.arange(batch.shape.rows, dtype=torch.int32, device=starts.device)
    copy = torch.searchsorted(starts[1:-1], rows, right=True)
    first, hide_start, hide_stop, first_masked = batch.device.copies.view(-1, 4)[copy].T
    position, is_real = rows - starts[copy], rows < starts[-1]
    hidden = (position >= hide_start) & (position < hide_stop)
    source = torch.where(hidden, first_masked + position - hide_start, first + position)
    return _Places(copy, position * is_real, source * is_real, is_real)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    pairs = x.float().contiguous().view(len(x), -1, turns.shape[-1], 2)
    return torch.view_as_real(torch.view_as_complex(pairs) * turns).flatten(1).to(x.dtype)


def _normalize(x: Tensor, norm: Norm) -> Tensor:
    return F.layer_norm(x, x.shape[1:], norm.gain, norm.shift, norm.epsilon)


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_starts: np.ndarray,
    key_starts: np.ndarray,
    heads: int,
    sliding_window: int | None = None,
) -> Tensor:
    out = queries.new_zeros(queries.shape)
    head_dim = queries.shape[1] // heads
    first = 0
    # Neighbouring copies of one size form a dense tensor, which needs no padding or mask.
    for _, run in groupby(zip(np.diff(query_starts), np.diff(key_starts), strict=True)):
        count = len(list(run))
        asking = slice(query_starts[first], query_starts[first + count])
        asked = slice(key_starts[first], key_starts[first + count])
        q, k, v = (
            rows.float().reshape(count, -1, heads, head_dim).transpose(1, 2)
            for rows in (queries[asking], keys[asked], values[asked])
        )
        seen = None
        if sliding_window is not None:
            positions = torch.arange(k.shape[2], device=k.device)
            seen = (positions[:, None] - positions).abs() <= sliding_window
        mixed = F.scaled_dot_product_attention(q, k, v, seen, scale=1.0)
        out[asking] = mixed.transpose(1, 2).reshape(-1, heads * head_dim)
        first += count
    return out
