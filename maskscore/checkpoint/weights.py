"""A checkpoint's tensors under our names: in fp32 on the CPU, with every shape checked."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from maskscore.checkpoint.families import Config
from maskscore.errors import MaskscoreError
from maskscore.ops.weights import Embeddings, Linear, Norm

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Layer:
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    attention_norm: Norm
    up: Linear
    down: Linear
    final_norm: Norm


@dataclass(frozen=True)
class Weights:
    heads: int
    activation: str
    head_activation: str
    embeddings: Embeddings
    layers: list[Layer]
    transform: Linear
    transform_norm: Norm
    decoder: Linear  # its weight is `embeddings.words` itself when they are tied

    @property
    def vocabulary(self) -> int:
        return len(self.embeddings.words)

    @property
    def width(self) -> int:
        return self.embeddings.words.shape[1]

    @property
    def longest_window(self) -> int:
        return len(self.embeddings.positions)


class _Reader:
    def __init__(self, tensors: Mapping[str, Tensor], config: Config, name: str, copy: bool):
        self.left = {
            key.replace("LayerNorm.gamma", "LayerNorm.weight")
            .replace("LayerNorm.beta", "LayerNorm.bias")
            .replace("_orig_mod.", "")  # parts wrapped by torch.compile
            .removeprefix(f"{config.family.prefix}."): tensor
            for key, tensor in tensors.items()
        }
        self.epsilon, self.name, self.copy = config.epsilon, name, copy

    def tensor(self, key: str, *shape: int | None) -> Tensor:
        """None in `shape` allows any size."""
        if key not in self.left:
            raise MaskscoreError(f"{self.name} lacks the weight {key}, which its config calls for.")
        tensor = self.left.pop(key)
        if tensor.dtype not in _FLOATS or tensor.is_meta:
            raise MaskscoreError(
                f"{key} of {self.name} is quantised or offloaded ({tensor.dtype} on "
                f"{tensor.device}). Load the checkpoint in a floating-point type."
            )
        sizes = zip(tensor.shape, shape, strict=False)
        if tensor.ndim != len(shape) or any(not n or want not in (n, None) for n, want in sizes):
            raise MaskscoreError(
                f"{key} of {self.name} has shape {tuple(tensor.shape)}, which does not fit the "
                "other weights. The checkpoint is damaged or pruned."
            )
        return tensor.detach().to("cpu", torch.float32, copy=self.copy).contiguous()

    def linear(self, key: str, outputs: int | None, inputs: int) -> Linear:
        weight = self.tensor(f"{key}.weight", outputs, inputs)
        return Linear(weight, self.tensor(f"{key}.bias", len(weight)))

    def norm(self, key: str, width: int) -> Norm:
        gain, shift = (self.tensor(f"{key}.{part}", width) for part in ("weight", "bias"))
        return Norm(gain, shift, self.epsilon)


def arrange(tensors: Mapping[str, Tensor], config: Config, name: str, *, copy: bool) -> Weights:
    family, read = config.family, _Reader(tensors, config, name, copy)
    headless = MaskscoreError(
        f"{name} has no trained masked-LM head, so its scores would be random. It was probably "
        "fine-tuned for another task: load the masked language model that it started from."
    )
    if not any(key.startswith(family.transform) for key in read.left):
        raise headless

    embeddings = _embeddings(read, config)
    width = embeddings.words.shape[1]
    if width % config.heads:
        raise MaskscoreError(f"{name} has {config.heads} heads, which do not divide {width}.")
    weights = Weights(
        heads=config.heads,
        activation=config.activation,
        head_activation=family.head_activation or config.activation,
        embeddings=embeddings,
        layers=[_layer(read, config, index, width) for index in range(config.layers)],
        transform=read.linear(family.transform, width, width),
        transform_norm=read.norm(family.transform_norm, width),
        decoder=_decoder(read, config, embeddings.words),
    )
    # transformers gives a checkpoint without a head a new one. A wholly new model is fine to score.
    if _is_new(weights.transform_norm) and not _is_new(embeddings.norm):
        raise headless
    for key in read.left:
        if key.startswith(("embeddings.", family.layers)) and not key.endswith("_ids"):
            raise MaskscoreError(
                f"{name} has the weight {key}, which its config does not account for. If it "
                "belongs to an adapter, merge the adapter into the model first."
            )
    return weights


def _is_new(norm: Norm) -> bool:
    return bool((norm.gain == 1).all() and not norm.shift.any())


def _embeddings(read: _Reader, config: Config) -> Embeddings:
    words = read.tensor("embeddings.word_embeddings.weight", None, None)
    width = words.shape[1]
    positions = read.tensor("embeddings.position_embeddings.weight", None, width)
    if config.family.has_token_types:
        # A single text is all of type 0.
        positions = (
            positions + read.tensor("embeddings.token_type_embeddings.weight", None, width)[0]
        )
    norm = read.norm("embeddings.LayerNorm", width)
    return Embeddings(words, positions[config.first_position :], norm)


def _layer(read: _Reader, config: Config, index: int, width: int) -> Layer:
    family = config.family
    at = f"{family.layers}.{index}."
    up = read.linear(at + family.up, None, width)
    return Layer(
        query=read.linear(at + family.query, width, width),
        key=read.linear(at + family.key, width, width),
        value=read.linear(at + family.value, width, width),
        output=read.linear(at + family.output, width, width),
        attention_norm=read.norm(at + family.attention_norm, width),
        up=up,
        down=read.linear(at + family.down, width, len(up.bias)),
        final_norm=read.norm(at + family.final_norm, width),
    )


def _decoder(read: _Reader, config: Config, words: Tensor) -> Linear:
    family, weight = config.family, words
    if f"{family.decoder}.weight" in read.left or not config.tied:
        stored = read.tensor(f"{family.decoder}.weight", *words.shape)
        weight = words if torch.equal(stored, words) else stored
    own_bias = f"{family.decoder}.bias"
    bias = read.tensor(own_bias if own_bias in read.left else family.decoder_bias, len(words))
    return Linear(weight, bias)
