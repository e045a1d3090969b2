"""Names the extra to install when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from maskscore.errors import MaskscoreError


@contextmanager
def needing(extra: str, reason: str = "") -> Iterator[None]:
    """Around the import of something that an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MaskscoreError(
            f"{reason} This needs {error.name}. Run: pip install 'maskscore[{extra}]'".lstrip()
        ) from error
