"""Tells the user when slower code stands in for maskscore's own."""

import os
import warnings

from maskscore.errors import MaskscoreError, MaskscoreWarning


def report_fallback(message: str) -> None:
    """Warns or, under MASKSCORE_STRICT=1 as in tests and benchmarks, raises."""
    if os.environ.get("MASKSCORE_STRICT") == "1":
        raise MaskscoreError(f"{message} MASKSCORE_STRICT=1 forbids that.")
    warnings.warn(message, MaskscoreWarning, stacklevel=2)
