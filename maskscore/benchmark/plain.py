"""The model as plain torch would run it: batched copies, and the head on the masked row only.

It shares no step with the engine's encoder, so it is also the reference for errors.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskscore.benchmark.texts import Copies
from maskscore.checkpoint.weights import Weights
from maskscore.ops.isolation import isolated
from maskscore.ops.reference import ACTIVATE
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

    def _forward(self, ids: Tensor, positions: Tensor, targets: Tensor) -> Tensor:
        weights, tables = self._weights, self._weights.embeddings
        x = self._placed(tables.words)[ids] + self._placed(tables.positions)[: ids.shape[1]]
        x = self._norm(x, tables.norm)
        for layer in weights.layers:
            q, k, v = (
                self._linear(x, linear).unflatten(2, (weights.heads, -1)).transpose(1, 2)
                for linear in (layer.query, layer.key, layer.value)
            )
            context = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            x = self._norm(x + self._linear(context, layer.output), layer.attention_norm)
            inner = ACTIVATE[weights.activation](self._linear(x, layer.up))
            x = self._norm(x + self._linear(inner, layer.down), layer.final_norm)
        x = x[torch.arange(len(x), device=x.device), positions]
        x = ACTIVATE[weights.head_activation](self._linear(x, weights.transform))
        logits = self._linear(self._norm(x, weights.transform_norm), weights.decoder)
        return -F.cross_entropy(logits.float(), targets, reduction="none")
