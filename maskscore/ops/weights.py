"""The kinds of parameters that ops take."""

from dataclasses import dataclass

from torch import Tensor

ACTIVATIONS = ("gelu", "gelu_tanh", "relu")


# Compared by identity, so that a back end can key what it records by the product it belongs to.
@dataclass(frozen=True, eq=False)
class Linear:
    weight: Tensor  # [outputs, inputs], or in a back end's own format once packed
    bias: Tensor


@dataclass(frozen=True, eq=False)
class Norm:
    gain: Tensor
    shift: Tensor
    epsilon: float


@dataclass(frozen=True, eq=False)
class Embeddings:
    words: Tensor  # [vocabulary, width]
    positions: Tensor | None  # [longest window, width]
    norm: Norm | None


@dataclass(frozen=True, eq=False)
class Attention:
    heads: int
    # [positions, head_dim / 2, 2]: the cosine and sine for each pair of neighbouring channels.
    rotary_table: Tensor | None = None
    sliding_window: int | None = None  # how far a row sees, each way
    reads_only: bool = False  # the other rows of the result may be left unwritten


@dataclass(frozen=True, eq=False)
class LayerTail:
    """What follows attention in a layer."""

    output: Linear
    attention_norm: Norm
    up: Linear
    activation: str
    down: Linear
    final_norm: Norm
    is_gated: bool = False
    is_pre_norm: bool = False
