"""A short name for all that decides a model's scores."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import torch

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.checkpoint.weights import Weights


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        # Hashing every byte would double the time to load. Sums of bit patterns are exact, and
        # change with any one weight.
        bits = value.view(torch.int32)
        yield (bits.sum(1, dtype=torch.int32) if bits.ndim == 2 else bits).numpy().tobytes()
    elif dataclasses.is_dataclass(value):
        yield from _parts(list(vars(value).values()))
    elif isinstance(value, list):
        for each in value:
            yield from _parts(each)
    else:
        yield repr(value).encode()


def fingerprint(weights: Weights, tokenizer: Tokenizer) -> str:
    return hashlib.sha256(b"".join(_parts([weights, tokenizer.digest]))).hexdigest()[:32]
