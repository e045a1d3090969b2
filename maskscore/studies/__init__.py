"""Studies on top of the engine. All but `pairs` need the `studies` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from maskscore.errors import needing

if TYPE_CHECKING:
    from maskscore.studies.auditing.api import audit
    from maskscore.studies.training.api import train

__all__ = ["audit", "train"]
_MODULES = {"train": "training.api", "audit": "auditing.api"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'maskscore.studies' has no attribute {name!r}")
    with needing("studies"):
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
