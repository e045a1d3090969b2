"""Where a model comes from. A source can be read again, for `refresh` and for unpickling."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from maskscore.checkpoint import hub, tokenizer_files
from maskscore.checkpoint.families import parse_config
from maskscore.checkpoint.files import read_json, read_tensors
from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.checkpoint.weights import Weights, arrange
from maskscore.errors import MaskscoreError


@dataclass(frozen=True)
class Stored:
    """A folder, or a Hub name at the commit that was found for it."""

    name: str
    commit: str | None

    def _folder(self, *, with_tokenizer: bool) -> Path:
        if self.commit is None:
            return Path(self.name)
        return hub.model_folder(self.name, self.commit, with_tokenizer=with_tokenizer)

    def weights(self) -> Weights:
        folder = self._folder(with_tokenizer=False)
        config = parse_config(read_json(folder / "config.json"), self.name)
        return arrange(read_tensors(folder), config, self.name, copy=False)

    def tokenizer(self) -> Tokenizer:
        return tokenizer_files.from_folder(self._folder(with_tokenizer=True))


class InMemory:
    """A transformers model. Its pickle holds the last snapshot, and no longer follows the model."""

    def __init__(self, module: Any) -> None:
        while not hasattr(module, "config") and hasattr(
            module, "module"
        ):  # DistributedDataParallel
            module = module.module
        if not hasattr(getattr(module, "config", None), "to_dict"):
            raise MaskscoreError(f"{type(module).__name__} is not a transformers model.")
        self.name = module.config.name_or_path or type(module).__name__
        self._module = module
        self._snapshot: Weights

    def weights(self) -> Weights:
        if self._module is not None:
            config = parse_config(self._module.config.to_dict(), self.name)
            self._snapshot = arrange(self._module.state_dict(), config, self.name, copy=True)
        return self._snapshot

    def tokenizer(self) -> Tokenizer:
        config = self._module.config
        if not config.name_or_path:
            raise MaskscoreError(f"This {self.name} does not name its tokenizer. Pass tokenizer=.")
        revision = getattr(config, "_commit_hash", None)
        return tokenizer_files.from_folder(hub.tokenizer_folder(config.name_or_path, revision))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_module": None}


Source = Stored | InMemory


def find_source(source: Any, revision: str | None, *, with_tokenizer: bool) -> Source:
    if isinstance(source, torch.nn.Module):
        found: Source = InMemory(source)
    elif not isinstance(source, str | os.PathLike) or not (name := os.fspath(source)):
        raise MaskscoreError(
            f"source must be a Hub name, a folder or a transformers model, not {source!r:.60}."
        )
    elif os.path.isdir(path := os.path.expanduser(name)):
        found = Stored(os.path.abspath(path), None)
    elif os.path.isfile(path):
        raise MaskscoreError(f"{name} is a file. Give the folder that holds it and config.json.")
    elif not isinstance(source, str) or name.startswith((".", "/", "~")):
        raise MaskscoreError(f"There is no folder {name}.")
    else:
        return Stored(name, hub.model_folder(name, revision, with_tokenizer=with_tokenizer).name)
    if revision is not None:
        raise MaskscoreError("revision applies only to a Hub name. Leave it out.")
    return found


def find_tokenizer(tokenizer: Any) -> Tokenizer:
    if isinstance(tokenizer, str | os.PathLike):
        return tokenizer_files.from_folder(hub.tokenizer_folder(os.fspath(tokenizer), None))
    return tokenizer_files.from_memory(tokenizer)
