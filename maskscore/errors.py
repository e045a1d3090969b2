import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class MaskscoreError(Exception):
    """A problem that the caller can mend. The message says how."""


class MissingColumn(MaskscoreError):
    """A table lacks the column that holds the text."""


class Unimplemented(MaskscoreError):
    """A checkpoint that our own code would get wrong. transformers may know it."""


class MaskscoreWarning(UserWarning):
    """The work goes on, but is slower or means less than the caller may think."""


def report_fallback(message: str) -> None:
    """Warns that slower code stands in. Tests and benchmarks forbid it by MASKSCORE_STRICT=1."""
    if os.environ.get("MASKSCORE_STRICT") == "1":
        raise MaskscoreError(f"{message} MASKSCORE_STRICT=1 forbids that.")
    warnings.warn(message, MaskscoreWarning, stacklevel=2)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def writing_to(folder: object) -> Iterator[None]:
    """Around the writes of a run that can resume."""
    try:
        yield
    except OSError as error:
        raise MaskscoreError(
            f"Cannot write to {folder} ({error.strerror or first_line(error)}). What was "
            "saved is kept: mend that, and run the same command again."
        ) from error


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise MaskscoreError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_integer(name: str, value: object, lowest: int, highest: int) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not lowest <= (number := int(value)) <= highest:  # type: ignore[call-overload]
        raise MaskscoreError(
            f"{name} must be a whole number from {lowest} to {highest}, not {value!r}."
        )
    return number


def check_number(name: str, value: object, lowest: float, highest: float) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not lowest <= float(value) <= highest
    ):
        raise MaskscoreError(f"{name} must be a number from {lowest} to {highest}, not {value!r}.")
    return float(value)


@contextmanager
def needing(extra: str, reason: str = "") -> Iterator[None]:
    """Around the import of something that an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MaskscoreError(
            f"{reason} This needs {error.name}. Run: pip install 'maskscore[{extra}]'".lstrip()
        ) from error
