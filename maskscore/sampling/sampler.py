"""Takes any number of chains through their sweeps, a block at a time."""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.engine import inputs, steps
from maskscore.engine.batching import fitting
from maskscore.engine.cuda_runner import CudaRunner
from maskscore.engine.engine import Engine
from maskscore.engine.plan import Plan, make_plan
from maskscore.engine.request import Request
from maskscore.engine.runner import Runner
from maskscore.engine.tokens import Tokens, from_ids, running_total
from maskscore.ops.gibbs import Chains, Rules
from maskscore.progress import Progress, progress_bar
from maskscore.sampling.device_loop import DeviceLoop, kernels_agree
from maskscore.sampling.host_loop import HostLoop, MetropolisLoop
from maskscore.sampling.options import Start, Vocabulary
from maskscore.sampling.samples import Interrupted, Samples

_HOST_BLOCK_ROWS = 1 << 15
_KEPT_VALUES = 1 << 26  # of a block's predictions
_draws_on_device: WeakKeyDictionary[Runner, bool] = WeakKeyDictionary()


def make_chains(
    starts: list[Start], numbers: np.ndarray, vocabulary: Vocabulary, rules: Rules, frame: tuple
) -> Chains[np.ndarray]:
    opening, closing = frame
    framed = [np.concatenate([opening, start.ids, closing]) for start in starts]
    row_starts = running_total([len(ids) for ids in framed])
    free_counts = [len(start.free) for start in starts]
    free = np.concatenate([start.free for start in starts])
    halves = vocabulary.may_draw, vocabulary.may_draw & ~vocabulary.is_mark
    integers = {
        "is_mark": vocabulary.is_mark,
        "ids": np.concatenate(framed),
        "row_starts": row_starts,
        "free_rows": free + (row_starts[:-1] + len(opening)).repeat(free_counts),
        "free_starts": running_total(free_counts),
        "numbers": numbers,
        "sites": row_starts[:-1],
        "changes": np.zeros(rules.sweeps),
        "kept": np.zeros(len(rules.kept_sweeps) * row_starts[-1], np.int32),
        **dict.fromkeys(("steps", "olds", "proposals", "failed"), np.zeros(len(starts))),
    }
    return Chains(
        **{name: values.astype(np.int32) for name, values in integers.items()},
        log_odds=np.zeros(len(starts), np.float32),
        barred=np.where(np.concatenate(halves), np.float32(0), np.float32(-np.inf)),
    )


def _can_draw_on_device(runner: Runner) -> bool:
    if isinstance(runner, CudaRunner) and runner not in _draws_on_device:
        rules = Rules(
            seed=0,
            mask_id=0,
            vocabulary=301,
            sweeps=2,
            burn_in=0,
            thin=1,
            order=0,
            top_k=90,
            most_marks=1,
            temperature=0.9,
            top_p=0.7,
        )
        vocabulary = Vocabulary(np.arange(301) % 7 > 0, np.arange(301) % 3 == 0, 1)
        starts = [Start(np.arange(count), np.arange(count)) for count in (1, 2, 2, 3, 3)]
        chains = make_chains(starts, np.arange(5), vocabulary, rules, ([1], [2]))
        _draws_on_device[runner] = kernels_agree(runner, chains, rules)
    return _draws_on_device.get(runner, False)


class Sampler:
    """One call of `sample`."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        starts: list[Start],
        vocabulary: Vocabulary,
        rules: Rules,
        is_metropolis: bool,
    ) -> None:
        self._engine, self._tokenizer, self._rules = engine, tokenizer, rules
        self._starts, self._vocabulary, self._is_metropolis = starts, vocabulary, is_metropolis
        self._frame = tokenizer.opening, tokenizer.closing
        self._blocks: list[Chains[np.ndarray]] = []
        self._refusals = 0

    def run(self, with_pll: bool, progress: Progress) -> Samples:
        total = self._rules.sweeps * sum(len(start.free) for start in self._starts)
        with progress_bar(progress, total, "Sampling", "steps") as advance:
            self._run_blocks(advance)
        samples = self._samples()
        if not with_pll:
            return samples
        try:
            return replace(samples, pll=self._plls(samples.ids, progress))
        except KeyboardInterrupt:
            raise Interrupted(samples) from None

    def _plls(self, sequences: list[np.ndarray], progress: Progress = False) -> np.ndarray:
        def plan(tokens: Tokens) -> Plan:
            return make_plan(tokens, self._tokenizer, "token", self._engine.longest_window)

        items = [inputs.Ids(ids, *[np.arange(len(ids))] * 2) for ids in sequences]
        chunks = map(from_ids, inputs.chunks(items, self._engine.runner.chunk_size))
        total = sum(item.size for item in items)
        with progress_bar(progress, total, "Scoring", "characters") as advance:
            sums = [
                np.add.reduceat(fields["logprobs"], tokens.starts[:-1], dtype=np.float64)
                for tokens, fields in self._engine.predict(chunks, plan, Request(), advance)
            ]
        return np.concatenate([[], *sums])

    def _run_blocks(self, advance: Callable[[int], None]) -> None:
        # Chains of a block then end at about the same step, and in order.
        order = np.argsort([len(start.free) for start in self._starts], kind="stable")
        row_starts = running_total(
            [len(self._starts[i].ids) + sum(map(len, self._frame)) for i in order]
        )
        runner, first = self._engine.runner_for(int(np.diff(row_starts).max())), 0
        while first < len(order):
            on_device = not self._is_metropolis and _can_draw_on_device(runner)
            if on_device:
                stop = fitting(row_starts, first, runner.budget.rows)
                stop = min(stop, first + max(runner.most_reads_with_logits, 1))
            else:
                rows = max(runner.budget.rows, _HOST_BLOCK_ROWS)
                stop = fitting(
                    row_starts, first, min(rows, _KEPT_VALUES // runner.encoder.read_width)
                )
            chains = self._run_block(runner, order[first:stop], on_device, advance)
            if chains is None:
                rows = int(row_starts[stop] - row_starts[first])
                longest = int(np.diff(row_starts[first : stop + 1]).max())
                steps.halve(runner, max(min(rows, runner.budget.rows), longest))
            elif chains.failed.any():
                runner = self._engine.safer_than(runner)
            else:
                self._blocks.append(chains)
                first = stop

    def _run_block(
        self, runner: Runner, numbers: np.ndarray, on_device: bool, advance: Callable[[int], None]
    ) -> Chains[np.ndarray] | None:
        """None if memory ran out. A block can start again, since its random numbers are keyed."""
        starts, rules = [self._starts[number] for number in numbers], self._rules
        chains = make_chains(starts, numbers, self._vocabulary, rules, self._frame)
        loop: HostLoop | DeviceLoop | None = None
        try:
            if on_device:
                assert isinstance(runner, CudaRunner)
                loop = DeviceLoop(runner, chains, rules)
            elif self._is_metropolis:
                inner = self._tokenizer.inner
                loop = MetropolisLoop(
                    runner, chains, rules, lambda rows: self._plls([ids[inner] for ids in rows])
                )
            else:
                loop = HostLoop(runner, chains, rules)
            loop.run(advance)
            loop.collect()
        except torch.OutOfMemoryError:
            return None
        except KeyboardInterrupt:
            if loop:
                loop.collect()
                self._refusals += loop.refusals
            self._blocks.append(chains)
            raise Interrupted(self._samples()) from None
        self._refusals += 0 if chains.failed.any() else loop.refusals
        return chains

    def _samples(self) -> Samples:
        return Samples.of(
            self._blocks,
            self._rules,
            self._tokenizer,
            self._refusals if self._is_metropolis else None,
        )
