"""Sizes of model, each with a recipe that suits it."""

from typing import NamedTuple


class Preset(NamedTuple):
    layers: int
    width: int
    vocabulary: int
    length: int  # of a training sequence, and so the model's longest window
    batch: int  # sequences in a step, over all devices
    learning_rate: float
    tokens: int


PRESETS = {
    "tiny": Preset(2, 128, 4096, 64, 32, 3e-3, 10_000_000),
    "mini": Preset(4, 256, 8192, 128, 32, 1.5e-3, 20_000_000),
    "small": Preset(6, 512, 16384, 256, 128, 1e-3, 1_000_000_000),
    "medium": Preset(8, 512, 32768, 512, 256, 8e-4, 3_000_000_000),
    "base": Preset(12, 768, 32768, 512, 512, 6e-4, 10_000_000_000),
}
LEARNING_RATE_FROM_CHECKPOINT = 5e-5
