"""Loading through transformers, for what our own reader does not know."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from maskscore.errors import MaskscoreError, first_line, needing

with needing("hf"):
    from transformers.utils import logging

_NO_LIMIT = 10**6


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars and loading reports."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def from_pretrained(kind: Any, name: str, trust_remote_code: bool = False, **options: Any) -> Any:
    """Never asks at the terminal whether to run remote code."""
    try:
        with quietly():
            return kind.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
    except Exception as error:  # of any kind, from any model's code
        if "trust_remote_code" in str(error) and not trust_remote_code:
            raise MaskscoreError(
                f"{name} needs code from its own repository. If you trust it, set "
                "trust_remote_code=True, or --trust-remote-code."
            ) from error
        raise MaskscoreError(f"transformers cannot load {name}: {first_line(error)}") from error


def longest_window(model: Any) -> int:
    """Where a table of positions has a padding row, the positions start after it."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", None) or _NO_LIMIT
    return positions - (0 if padding is None else padding + 1)
