"""The promise of each precision, and the probe that finds the fastest arithmetic to keep it."""

from typing import NamedTuple

import numpy as np
import torch

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.checkpoint.weights import Weights
from maskscore.engine import steps
from maskscore.engine.inputs import Ids
from maskscore.engine.plan import Plan, make_plan
from maskscore.engine.request import Request
from maskscore.engine.runner import Runner
from maskscore.engine.tokens import from_ids
from maskscore.ops.arithmetic import FP32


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
_MARGIN = 0.8  # the share of the promise that the probe may use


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
    reaches = [
        layer.sliding_window + 1 for layer in weights.layers if layer.sliding_window is not None
    ]
    return min([weights.longest_window, *reaches])


def choose_runner(
    kind: type[Runner], weights: Weights, tokenizer: Tokenizer, device: torch.device, precision: str
) -> Runner:
    if candidates := kind.candidates(precision, weights):
        plan = _probe_plan(tokenizer, weights, kind.probe_texts)

        def probe(runner: Runner) -> np.ndarray:
            return steps.start(runner, plan, Request())()["logprobs"]

        expected = probe(kind.reference(weights, device))
        for arithmetic in candidates:
            runner = kind(weights, device, arithmetic)
            if PROMISES[precision].is_kept((probe(runner) - expected) / _MARGIN):
                return runner
            del runner  # its memory may be needed for the next
    return kind(weights, device, FP32)
