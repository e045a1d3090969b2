"""Finds a checkpoint's folder. A model that is whole in the cache never touches the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub

from maskscore.checkpoint.families import parse_config
from maskscore.checkpoint.files import read_json, weight_files, weights_entry
from maskscore.checkpoint.tokenizer_files import TOKENIZER_FILES, has_tokenizer
from maskscore.errors import MaskscoreError, first_line


@contextmanager
def _asking_for(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except MaskscoreError:
        raise
    except Exception as error:  # the Hub's client passes on the errors of its HTTP library
        at = f" at revision {revision!r}" if revision else ""
        raise MaskscoreError(
            f"{name!r} is not a folder, and could not be fetched from the Hugging Face Hub{at} "
            f"({first_line(error)}). Check the name and the connection; a private model needs "
            "`hf auth login`."
        ) from error


def _cached(name: str, revision: str | None, file: str) -> Path | None:
    path = hub.try_to_load_from_cache(name, file, revision=revision)
    return Path(path).parent if isinstance(path, str) else None


def _has_weights(folder: Path) -> bool:
    paths = weight_files(folder)
    return bool(paths) and all(path.is_file() for path in paths)


def _fetch_tokenizer(name: str, revision: str | None, files: list[str]) -> Path | None:
    # Settings come first: a vocabulary in the cache then means that they are there too.
    wanted = [file for file in TOKENIZER_FILES if file in files]
    paths = [hub.hf_hub_download(name, file, revision=revision) for file in wanted]
    return Path(paths[-1]).parent if paths else None


def model_folder(name: str, revision: str | None, *, with_tokenizer: bool) -> Path:
    with _asking_for(name, revision):
        folder = _cached(name, revision, "config.json")
        if folder and _has_weights(folder) and (has_tokenizer(folder) or not with_tokenizer):
            return folder

        folder = Path(hub.hf_hub_download(name, "config.json", revision=revision)).parent
        parse_config(read_json(folder / "config.json"), name)  # refuse before a long download
        commit = folder.name
        files = hub.list_repo_files(name, revision=commit)
        if with_tokenizer:
            _fetch_tokenizer(name, commit, files)
        if entry := weights_entry(files.__contains__):
            hub.hf_hub_download(name, entry, revision=commit)
        for path in weight_files(folder):
            hub.hf_hub_download(name, path.name, revision=commit)
        return folder


def tokenizer_folder(name: str, revision: str | None) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    with _asking_for(name, revision):
        for file in TOKENIZER_FILES:
            if (found := _cached(name, revision, file)) and has_tokenizer(found):
                return found
        found = _fetch_tokenizer(name, revision, hub.list_repo_files(name, revision=revision))
    if found is None:
        raise MaskscoreError(f"{name} has no tokenizer files. Pass tokenizer= with ones that fit.")
    return found
