"""Checks of a caller's simple arguments."""

from collections.abc import Collection
from numbers import Integral, Real

from maskscore.errors import MaskscoreError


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
