"""The model as plain torch would run it: batched copies, and the head on the masked row only.

It shares no step with the engine's encoder, so it is also the reference for errors.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskscore.benchmark.texts import Copies
from maskscore.checkpoint.weights import Layer, Weights
from maskscore.ops.isolation import isolated
from maskscore.ops.reference import ACTIVATE, KEPT_IN_TRAINING
from maskscore.ops.weights import Linear, Norm


class PlainTorch:
    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self._weights, self._device = weights, device
        self._placed = cache(lambda tensor: tensor.to(device, dtype))

    def score(self, copies: Copies, batch_size: int) -> np.ndarray:
        with isolated(self._device):
            parts = [
                self._forward(*(torch.from_numpy(part).to(self._device) for part in batch))
                for batch in copies.batches(batch_size)
            ]
            return torch.cat(parts).cpu().numpy()

    def _linear(self, x: Tensor, linear: Linear) -> Tensor:
        return F.linear(x, self._placed(linear.weight), self._placed(linear.bias))

    def _norm(self, x: Tensor, norm: Norm) -> Tensor:
        gain, shift = self._placed(norm.gain), self._placed(norm.shift)
        return F.layer_norm(x, x.shape[-1:], gain, shift, norm.epsilon)

    def _embed(self, ids: Tensor) -> Tensor:
        weights, tables = self._weights, self._weights.embeddings
        x = self._placed(tables.words)[ids]
        if weights.dropped_id is not None:
            is_kept = (ids != weights.dropped_id)[..., None].to(x.dtype)
            x = x * is_kept * (KEPT_IN_TRAINING / is_kept.mean(1, keepdim=True))
        if tables.positions is not None:
            x = x + self._placed(tables.positions)[: ids.shape[1]]
        x = self._norm(x, tables.norm) if tables.norm else x
        return self._linear(x, weights.widen) if weights.widen else x

    def _attend(self, x: Tensor, layer: Layer) -> Tensor:
        q, k, v = (
            self._linear(x, linear).unflatten(2, (self._weights.heads, -1)).transpose(1, 2)
            for linear in (layer.query, layer.key, layer.value)
        )
        seen = None
        if layer.frequencies is not None:
            places = torch.arange(x.shape[1], device=x.device)
            angles = places[:, None] * layer.frequencies.to(x.device)
            cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
            q, k = (
                torch.cat([a * cos - b * sin, a * sin + b * cos], -1)
                for a, b in (q.chunk(2, -1), k.chunk(2, -1))
            )
            seen = (
                None
                if layer.sliding_window is None
                else (places[:, None] - places).abs() <= layer.sliding_window
            )
        return F.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)

    def _forward(self, ids: Tensor, positions: Tensor, targets: Tensor) -> Tensor:
        weights, activate = self._weights, ACTIVATE[self._weights.activation]
        x = stream = self._embed(ids)
        x = self._norm(x, weights.first_norm) if weights.first_norm else x
        for layer in weights.layers:
            change = self._linear(self._attend(x, layer), layer.output)
            stream = (stream if weights.is_pre_norm else x) + change
            x = self._norm(stream, layer.attention_norm)
            inner = self._linear(x, layer.up)
            values, gates = inner.chunk(2, -1) if weights.is_gated else (inner, None)
            inner = activate(values) if gates is None else activate(values) * gates
            stream = (stream if weights.is_pre_norm else x) + self._linear(inner, layer.down)
            x = self._norm(stream, layer.final_norm)
        x = x[torch.arange(len(x), device=x.device), positions]
        x = ACTIVATE[weights.head_activation](self._linear(x, weights.transform))
        logits = self._linear(self._norm(x, weights.transform_norm), weights.decoder)
        return -F.cross_entropy(logits.float(), targets, reduction="none")
