"""At load, runs each GPU kernel beside its twin, on the model's own weights and shapes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskscore.engine.batching import one_copy_each
from maskscore.engine.encoder import Encoder
from maskscore.errors import first_line
from maskscore.fallback import report_fallback
from maskscore.ops.batch import Batch, Layout
from maskscore.ops.reference import HeadResult, ReferenceOps

KERNELS = (
    "embed",
    "expand",
    "attend",
    "attend_reads",
    "project_activate",
    "gate",
    "add_norm",
    "head",
)

# Each batch's copy lengths and least number of rows. They reach every tile shape of the kernels.
PROBES = (((5, 13), 1), ((7, 27), 1), ((3, 99, 171), 513))
_HEAD_READS = 70

# As a share of a row's largest value. fp16: the twin rounds twice and the kernel once, to 5e-4.
# fp32: sums of thousands of terms in another order, but well under TF32's 5e-4.
TOLERANCE = {torch.float16: 4e-3, torch.float32: 1e-4}


def probe_layouts(vocabulary: int, longest_window: int) -> Iterator[Layout[np.ndarray]]:
    """Seeded tokens. Each copy hides one of them, and reads them all."""
    random = np.random.default_rng(0)
    for wanted, rows in PROBES:
        lengths = np.minimum(wanted, longest_window)
        lengths = np.tile(lengths, -(-rows // lengths.sum()))
        ids, hidden = random.integers(vocabulary, size=lengths.sum()), random.integers(lengths)
        yield one_copy_each(ids, lengths, (hidden, hidden + 1), (0 * lengths, lengths))


def _close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if not expected.isfinite().all():
        return True  # an overflow is the arithmetic's fault, and the engine steps up for it
    error = (actual.float() - expected.float()).abs()
    return bool((error <= tolerance * expected.float().abs().amax(-1, keepdim=True)).all())


def agree(actual: Tensor | HeadResult, expected: Tensor | HeadResult) -> bool:
    if isinstance(actual, Tensor) and isinstance(expected, Tensor):
        return _close(actual, expected, TOLERANCE[expected.dtype])
    assert isinstance(actual, HeadResult) and isinstance(expected, HeadResult)
    assert expected.logits is not None
    if not expected.logits.isfinite().all():
        return True
    # Both sides sum the same operands in fp32, so only near ties can change places.
    logits, tolerance = expected.logits, TOLERANCE[torch.float32]
    slack = tolerance * logits.abs().amax(1, keepdim=True)
    own = (expected.logprobs + expected.normalizers)[:, None]
    predicted = actual.predicted.long().clamp(0, logits.shape[1] - 1)[:, None]
    checks = [
        (torch.stack(actual[:3], 1) - torch.stack(expected[:3], 1)).abs() <= slack,
        (actual.ranks - expected.ranks).abs() < ((logits - own).abs() <= slack).sum(1),
        logits.gather(1, predicted) >= logits.amax(1, keepdim=True) - slack,
    ]
    kept_agree = actual.logits is None or _close(actual.logits, logits, tolerance)
    return kept_agree and all(bool(check.all()) for check in checks)


def check_kernels(encoder: Encoder, make_batch: Callable[[Layout[np.ndarray]], Batch]) -> None:
    """Puts its twin in the place of any kernel that fails to run or to agree, and warns once."""
    ops, failures = encoder.ops, {}

    def twin(name: str) -> Callable[..., Any]:
        return partial(getattr(ReferenceOps, name), ops)

    def checked(name: str, *arguments: Any) -> Any:
        # Either may overwrite its input. The head's twin keeps its logits.
        own = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        expected = twin(name)(*((*arguments[:-1], True) if name == "head" else arguments))
        try:
            if name not in failures:
                pairs = [(getattr(type(ops), name)(ops, *own), expected)]
                if name == "add_norm" and own[1] is not None:
                    pairs.append((own[1], arguments[1]))
                if not all(agree(*pair) for pair in pairs):
                    failures[name] = "it disagrees with torch"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            failures[name] = first_line(error)
        return expected

    for name in KERNELS:
        setattr(ops, name, partial(checked, name))
    for layout in probe_layouts(encoder.vocabulary, encoder.longest_window):
        batch = make_batch(layout)
        reads = encoder.encode(batch)
    for keep_logits in (False, True):
        encoder.predict(reads[:_HEAD_READS], batch.device.targets[:_HEAD_READS], keep_logits)
    for name in KERNELS:
        delattr(ops, name)

    for name in failures:
        setattr(ops, name, twin(name))
    ops.fallbacks.extend(failures)
    if failures:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in failures.items())
        report_fallback(f"Plain torch, which is slower, replaces these GPU kernels: {reasons}.")
