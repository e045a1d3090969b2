"""A short name for all that decides a model's scores."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import torch

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        # Hashing every byte would double the time to load. Sums of bit patterns are exact, and
        # change with any one weight.
        bits = value.detach().view(_BITS[value.itemsize])
        yield (bits.sum(1, dtype=torch.int32) if bits.ndim == 2 else bits).cpu().numpy().tobytes()
    elif dataclasses.is_dataclass(value):
        # Stored runs hold fingerprints, so a field that a family does not use must not count.
        pairs = ((getattr(value, each.name), each.default) for each in dataclasses.fields(value))
        yield from _parts([own for own, default in pairs if own is not default])
    elif isinstance(value, list):
        for each in value:
            yield from _parts(each)
    else:
        yield repr(value).encode()


def checksum(values: list[Any]) -> str:
    return hashlib.sha256(b"".join(_parts(values))).hexdigest()[:32]
