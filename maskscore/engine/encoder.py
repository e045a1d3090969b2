"""The forward pass, written once for every family and back end."""

from dataclasses import dataclass

import torch
from torch import Tensor

from maskscore.checkpoint.weights import Layer, Weights
from maskscore.ops.batch import Batch
from maskscore.ops.reference import HeadResult, ReferenceOps
from maskscore.ops.weights import Embeddings, LayerTail, Linear


@dataclass(frozen=True)
class _PackedLayer:
    project: Linear  # to queries, keys and values; in the last layer, to queries alone
    tail: LayerTail


class Encoder:
    def __init__(self, weights: Weights, ops: ReferenceOps) -> None:
        self.ops = ops
        self.heads = weights.heads
        self.activation, self.head_activation = weights.activation, weights.head_activation
        tables, decoder = weights.embeddings, weights.decoder
        width = tables.words.shape[1]
        scale = (width // self.heads) ** -0.5

        words = ops.place(tables.words)
        self.embeddings = Embeddings(
            words, ops.place(tables.positions), ops.place_norm(tables.norm)
        )
        self.decoder = ops.pack_decoder(
            Linear(
                words if decoder.weight is tables.words else ops.place(decoder.weight),
                decoder.bias.to(ops.device),
            )
        )
        self.transform = ops.pack(weights.transform)
        self.transform_norm = ops.place_norm(weights.transform_norm)

        # The keys' bias cancels in the softmax. Left out, it uses up none of their precision.
        *layers, last = weights.layers
        self.layers = []
        for layer in layers:
            qkv = Linear(
                torch.cat([layer.query.weight * scale, layer.key.weight, layer.value.weight]),
                torch.cat([layer.query.bias * scale, 0 * layer.key.bias, layer.value.bias]),
            )
            self.layers.append(self._pack(layer, qkv, layer.output))

        # The values' bias passes through the softmax unchanged.
        self.last = self._pack(
            last,
            Linear(last.query.weight * scale, last.query.bias * scale),
            Linear(last.output.weight, last.output.bias + last.output.weight @ last.value.bias),
        )
        self.last_keys = ops.place(last.key.weight.view(self.heads, -1, width))
        self.last_values = ops.place(last.value.weight.view(self.heads, -1, width).mT)

    def _pack(self, layer: Layer, project: Linear, output: Linear) -> _PackedLayer:
        pack, place_norm = self.ops.pack, self.ops.place_norm
        tail = LayerTail(
            *(pack(output), place_norm(layer.attention_norm), pack(layer.up), self.activation),
            *(pack(layer.down), place_norm(layer.final_norm)),
        )
        return _PackedLayer(pack(project), tail)

    def encode_rows(self, batch: Batch) -> Tensor:
        """The last layer's input, for every row."""
        ops = self.ops
        sources = ops.embed(batch, self.embeddings)
        x = ops.expand(batch, sources)
        for layer in self.layers:
            if layer is self.layers[0]:
                # Before any attention, a row is the same in every copy that has it.
                qkv = ops.expand(batch, ops.project(None, sources, layer.project))
            else:
                qkv = ops.project(batch, x, layer.project)
            context = ops.attend(batch, qkv, self.heads)
            del qkv
            x = ops.finish_layer(batch, context, x, layer.tail)
        return x

    def encode(self, batch: Batch) -> Tensor:
        """The head's input, for each read."""
        ops, x = self.ops, self.encode_rows(batch)
        # q.(K x) = (K'q).x and sum(p V x) = V sum(p x), so the last layer needs no keys or values.
        reads = ops.take(batch, x)
        probes = ops.project_heads(ops.project(None, reads, self.last.project), self.last_keys)
        mixed = ops.attend_reads(batch, probes, x, self.heads)
        context = ops.project_heads(mixed, self.last_values)
        reads = ops.finish_layer(None, context, reads, self.last.tail)

        reads = ops.project_activate(None, reads, self.transform, self.head_activation)
        return ops.add_norm(reads, None, self.transform_norm)

    def predict(self, reads: Tensor, targets: Tensor, keep_logits: bool) -> HeadResult:
        return self.ops.head(reads, self.decoder, targets, keep_logits)
