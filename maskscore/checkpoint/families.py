"""What each model family calls its settings and weights."""

from dataclasses import dataclass, field
from typing import Any

from maskscore.errors import MaskscoreError, check_integer

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


@dataclass(frozen=True)
class Family:
    """The defaults are BERT's."""

    prefix: str = "bert"
    layers: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    final_norm: str = "output.LayerNorm"
    transform: str = "cls.predictions.transform.dense"
    transform_norm: str = "cls.predictions.transform.LayerNorm"
    decoder: str = "cls.predictions.decoder"
    decoder_bias: str = "cls.predictions.bias"
    has_token_types: bool = True
    head_activation: str | None = None  # None: the encoder's
    positions_follow_padding: bool = False
    setting_names: dict[str, str] = field(default_factory=dict)


_ROBERTA = Family(
    prefix="roberta",
    transform="lm_head.dense",
    transform_norm="lm_head.layer_norm",
    decoder="lm_head.decoder",
    decoder_bias="lm_head.bias",
    head_activation="gelu",
    positions_follow_padding=True,
)

FAMILIES = {
    "bert": Family(),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Family(
        prefix="distilbert",
        layers="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        output="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        final_norm="output_layer_norm",
        transform="vocab_transform",
        transform_norm="vocab_layer_norm",
        decoder="vocab_projector",
        decoder_bias="vocab_projector.bias",
        has_token_types=False,
        setting_names={
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "hidden_act": "activation",
            "layer_norm_eps": "",  # fixed in its code
        },
    ),
}


@dataclass(frozen=True)
class Config:
    family: Family
    layers: int
    heads: int
    activation: str
    epsilon: float
    first_position: int
    tied: bool


def parse_config(settings: dict[str, Any], name: str) -> Config:
    """Refuses whatever would make transformers compute something that our encoder does not."""
    kind = settings.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise MaskscoreError(
            f"{name} has model_type {kind!r}. Choose a masked language model of one of these "
            f"types: {', '.join(FAMILIES)}. Causal models, such as GPT-2, cannot fill a mask."
        )
    if settings.get("is_decoder"):
        raise MaskscoreError(
            f"{name} is a causal model (is_decoder is true). Choose a masked language model."
        )
    if any(key.startswith("AutoModel") for key in settings.get("auto_map") or ()):
        raise MaskscoreError(
            f"{name} brings model code of its own (auto_map), which maskscore does not run. "
            f"Choose a standard {kind} checkpoint."
        )
    family = FAMILIES[kind]

    def setting(key: str, default: Any) -> Any:
        return settings.get(family.setting_names.get(key, key), default)

    def count(key: str, default: int, lowest: int = 1) -> int:
        return check_integer(f"{key} of {name}", setting(key, default), lowest, 1 << 20)

    def supported(key: str, choices: list[str]) -> str:
        if (value := setting(key, choices[0])) not in choices:
            raise MaskscoreError(
                f"{name} has {key} {value!r}. maskscore implements only: {', '.join(choices)}."
            )
        return value

    supported("position_embedding_type", ["absolute"])
    return Config(
        family=family,
        layers=count("num_hidden_layers", 12),
        heads=count("num_attention_heads", 12),
        activation=_ACTIVATIONS[supported("hidden_act", list(_ACTIVATIONS))],
        epsilon=float(setting("layer_norm_eps", 1e-12)),
        first_position=count("pad_token_id", 1, 0) + 1 if family.positions_follow_padding else 0,
        tied=bool(settings.get("tie_word_embeddings", True)),
    )
