"""The promise of each precision, the arithmetics that may keep it, and the probe that chooses."""

from typing import NamedTuple

import numpy as np

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.checkpoint.weights import Weights
from maskscore.engine import schedule
from maskscore.engine.devices.host import Device
from maskscore.engine.encoder import Encoder
from maskscore.engine.inputs import Ids
from maskscore.engine.methods.deltas import Deltas
from maskscore.engine.methods.direct import Direct
from maskscore.engine.methods.graphed import Graphed
from maskscore.engine.plan import Plan, make_plan
from maskscore.engine.selfcheck import check_kernels
from maskscore.engine.tokens import from_ids
from maskscore.ops.arithmetic import (
    FP16,
    FP32,
    INT7_DELTAS,
    INT8_DELTAS,
    INT16,
    INT16_DELTAS,
    SPLIT_FP16,
    Arithmetic,
)


class Promise(NamedTuple):
    """Bounds on the absolute error of a token's log-probability against fp32, in nats."""

    mean: float
    percentile_99: float
    maximum: float = np.inf

    def is_kept(self, errors: np.ndarray) -> bool:
        size = np.abs(errors)
        if not np.isfinite(size).all():
            return False
        return bool((np.array([size.mean(), np.quantile(size, 0.99), size.max()]) <= self).all())


PROMISES = {
    "exact": Promise(0.001, 0.001, 0.001),
    "standard": Promise(0.005, 0.03),
    "fast": Promise(0.04, 0.25),
}


class Candidate(NamedTuple):
    device: str
    method: type[Direct[Encoder]]
    arithmetic: Arithmetic
    strictest: str  # the strictest precision that may try it
    can_overflow: bool = False  # its range is narrower than fp32's
    suits_fragile: bool = True  # families that are marked as fragile may try it
    narrowest: int = 0  # width of a model; in narrower ones the products are too little of the work


# Fastest first. Each device ends with fp32, which needs no probe.
CANDIDATES = (
    Candidate("cpu", Deltas, INT7_DELTAS, "fast", suits_fragile=False, narrowest=256),
    Candidate("cpu", Deltas, INT8_DELTAS, "fast", suits_fragile=False, narrowest=256),
    Candidate("cpu", Direct, INT16, "standard"),
    Candidate("cpu", Deltas, INT16_DELTAS, "standard", narrowest=256),
    Candidate("cpu", Direct, FP32, "exact"),
    Candidate("cuda", Graphed, FP16, "standard", can_overflow=True),
    Candidate("cuda", Graphed, SPLIT_FP16, "exact", can_overflow=True),
    Candidate("cuda", Graphed, FP32, "exact"),
    Candidate("torch", Direct, FP32, "exact"),
)

# Rounding shows most in short texts, at tokens that the model does not expect. A small probe takes
# only the oddest texts, which come first, to make up for its chance of missing something.
_PROBE_TEXTS = (
    "Whose cousin salted those twelve lamps, Nora?",
    "“Eat no maps,” the tired bridge said.",
    "Few dentists had not been melting Oslo.",
    "It rains upward in my third piano.",
    "Who did 47 owls sue before lunch?",
    "Glass sleeps; we vote for soup again!",
    "The baker hid a ladder behind some goats.",
    "What had Irene sold without washing it?",
    "No senator can forget about himself.",
    "Those nephews haven't annoyed a glacier.",
    "A truck that Omar likes is melting.",
    "Most pianos shrank in 1874.",
    "She put the letter back on the desk.",
    "“Where have you been?” he asked.",
    "The river floods almost every spring.",
    "Prices rose by four percent last year.",
    "I could not think of anything to say.",
    "They walked home along the old road.",
    "The church was rebuilt after the war.",
    "You should have told me about it.",
    "His brother works at the hospital.",
    "Water boils sooner at high altitudes.",
    "We waited, but nobody came.",
    "The team lost its first three games.",
)
_PROBE_TOKENS = 9  # of each text
# The share of the promise that the probe may use. `exact` speaks for every token of any text, of
# which the probe sees very few.
_MARGINS = {"exact": 0.2, "standard": 0.8, "fast": 0.8}


def _probe_plan(tokenizer: Tokenizer, weights: Weights, texts: int | None) -> Plan:
    items = []
    # In capitals, they are also odd proteins.
    spellings = (
        tokenizer.encode([spell(t) for t in _PROBE_TEXTS[:texts]]) for spell in (str, str.upper)
    )
    for encoding in min(
        spellings,
        key=lambda each: sum(e.ids.count(tokenizer.unknown_id) for e in each) > 2 * len(each),
    ):
        ids = np.array(encoding.ids[:_PROBE_TOKENS], np.int64) % weights.vocabulary
        items.append(Ids(ids, np.arange(len(ids)), np.arange(len(ids))))
    return make_plan(from_ids(items), tokenizer, "token", weights.longest_window)


def longest_narrow_window(weights: Weights) -> int:
    """Longer ones run in fp32, and no short probe could tell.

    Where local attention cannot see the special tokens, other rows grow huge in their place. Which
    rows do can turn on a rounding error, and the result then moves by whole nats.
    """
    if weights.sliding_window is None:
        return weights.longest_window
    return min(weights.sliding_window + 1, weights.longest_window)


def candidates(device: Device, weights: Weights, precision: str) -> list[Candidate]:
    as_strict = list(PROMISES)[: list(PROMISES).index(precision) + 1]
    return [
        row
        for row in CANDIDATES
        if row.device == device.kind
        and row.strictest in as_strict
        and (row.suits_fragile or not weights.is_fragile)
        and weights.width >= row.narrowest
        and device.supports(row.arithmetic)
    ]


def build(row: Candidate, device: Device, weights: Weights) -> Direct[Encoder]:
    with device.turn():
        encoder = Encoder(weights, device.make_ops(row.arithmetic))
        check_kernels(encoder, device)
    return row.method(encoder, device, device.budget(weights, row.arithmetic))


def choose(
    rows: list[Candidate], device: Device, weights: Weights, tokenizer: Tokenizer, precision: str
) -> tuple[Candidate, Direct[Encoder]]:
    """The first that keeps the promise on the probe, which runs it just as scoring will."""
    *probed, last = rows
    if probed:
        plan = _probe_plan(tokenizer, weights, device.probe_texts)
        expected = _in_fp32(plan, device, weights)
    for row in probed:
        method = build(row, device, weights)
        errors = schedule.run(method, plan)["logprobs"] - expected
        if PROMISES[precision].is_kept(errors / _MARGINS[precision]):
            return row, method
        del method  # its memory may be needed for the next
    return last, build(last, device, weights)


def _in_fp32(plan: Plan, device: Device, weights: Weights) -> np.ndarray:
    with device.turn():
        encoder = Encoder(weights, device.reference_ops())
    return schedule.run(Direct(encoder, device, device.budget(weights, FP32)), plan)["logprobs"]
