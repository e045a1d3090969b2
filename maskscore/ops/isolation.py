"""Shields the engine from torch's process-wide state, which a caller may have set for training."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_STRICT_SETTINGS: list[tuple[Any, str, object]] = [
    (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
    (torch.backends.mkldnn.matmul, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False),
    (torch.backends.cuda.matmul, "allow_fp16_accumulation", False),
]
_FIRST_PROCESS = os.getpid()
_lock = threading.Lock()
_restore = ExitStack()
_users = 0


def _tighten() -> None:
    for owner, name, strict in _STRICT_SETTINGS:
        if (value := getattr(owner, name)) not in (strict, "none"):
            _restore.callback(setattr, owner, name, value)
            setattr(owner, name, strict)


def limit_threads_if_forked() -> None:
    """OpenMP's threads do not survive a fork, and a child that calls on them waits for ever."""
    if os.getpid() != _FIRST_PROCESS and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """No autograd, autocast, TF32 or narrow sums. The last thread out restores the settings."""
    global _users
    limit_threads_if_forked()
    torch.get_num_threads()  # passes torch's thread count to this thread's OpenMP, for oneDNN
    with _lock:
        _users += 1
    try:
        with _lock:
            _tighten()
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()
