"""Results as JSON Lines, in a file or on standard output."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from maskscore.errors import MaskscoreError


def encode(record: Mapping[str, Any]) -> bytes:
    """JSON has no NaN or infinity, so they become null."""
    try:
        text = json.dumps(record, ensure_ascii=False, allow_nan=False)
    except ValueError:
        text = json.dumps(_finite(record), ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")  # which is JSON's escape too


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _finite(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def printing() -> Iterator[None]:
    """Around writes to standard output, which may be a file on a full disk."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has what it wants, as `head` does
        raise
    except OSError as error:
        raise MaskscoreError(f"Cannot write to standard output: {error.strerror}.") from error


def print_bytes(content: bytes) -> None:
    with printing():
        sys.stdout.buffer.write(content)
