"""Turns a plan's copies into batches on a runner's device, with their bases where deltas pay."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from maskscore.engine.batching import fitting, lay_out, one_copy_each
from maskscore.engine.plan import Plan, ranges
from maskscore.engine.tokens import running_total
from maskscore.ops.batch import Batch, Deltas, Tape

if TYPE_CHECKING:
    from maskscore.engine.runner import Runner

FEWEST_COPIES = 6  # of a window; with fewer, one mask changes too much of the text
FEWEST_ROWS = 200  # below this, the time goes to reading the weights, and deltas read them thrice
BASE_ROWS = 256  # recorded at once, unless one window is longer; 0.5 MB a row for bert-base


class Feed:
    def __init__(self, runner: "Runner", plan: Plan) -> None:
        self._runner, self.plan = runner, plan
        self.breaks = np.array([plan.copies])  # no batch reaches across one of these copies

    def batch(self, copies: slice) -> Batch:
        return self._runner.batch(lay_out(self.plan, copies))


class DeltaFeed(Feed):
    """Windows go in groups. A group's base is its unmasked windows, recorded before its copies."""

    def __init__(self, runner: "Runner", plan: Plan) -> None:
        super().__init__(runner, plan)
        starts = plan.window_starts
        first_copies = plan.copy_windows.searchsorted(np.arange(len(starts)))
        lengths, hidden = np.diff(plan.row_starts), plan.hide_stops - plan.hide_starts
        self._is_far = (np.diff(first_copies) < FEWEST_COPIES)[plan.copy_windows] | (
            4 * hidden > lengths
        )
        near_starts = running_total((lengths - hidden) * ~self._is_far)
        self._groups: dict[int, slice] = {}  # the windows, by the copy after their last
        self._tape: Tape = {}
        self._recorded: slice | None = None

        breaks, first = {plan.copies}, 0
        while first < len(starts) - 1:
            stop = fitting(starts, first, BASE_ROWS)
            edges = first_copies[[first, stop]].tolist()
            (rows,), (near_rows,) = np.diff(plan.row_starts[edges]), np.diff(near_starts[edges])
            # A near row saves up to half its cost, and each row of the base costs a whole one.
            if near_rows >= max(4 * (starts[stop] - starts[first]), 0.6 * rows, FEWEST_ROWS):
                self._groups[edges[1]] = slice(first, stop)
                breaks.update(edges)
            first = stop
        self.breaks = np.array(sorted(breaks))

    def batch(self, copies: slice) -> Batch:
        batch, plan = super().batch(copies), self.plan
        group = self._groups.get(self.breaks[self.breaks.searchsorted(copies.stop)])
        if group is None:
            return batch
        if group != self._recorded:
            self._record(group)

        windows, starts = plan.copy_windows[copies], batch.host.row_starts
        lengths, hide_starts = np.diff(starts), plan.hide_starts[copies]
        base_rows = ranges(plan.window_starts[windows] - plan.window_starts[group.start], lengths)
        far = self._is_far[copies].repeat(lengths)
        far[ranges(starts[:-1] + hide_starts, plan.hide_stops[copies] - hide_starts)] = True
        order = base_rows.argsort(kind="stable")  # neighbours then share a base row in the cache
        rows = (base_rows, order[~far[order]], order[far[order]])
        uploaded = (self._runner.upload(part.astype(np.int32)) for part in rows)
        return replace(batch, deltas=Deltas(self._tape, *uploaded))

    def _record(self, group: slice) -> None:
        starts = self.plan.window_starts[group.start : group.stop + 1]
        ids, lengths = self.plan.ids[starts[0] : starts[-1]], np.diff(starts)
        zeros = np.zeros_like(lengths)
        base = self._runner.batch(one_copy_each(ids, lengths, (zeros, zeros), (zeros, zeros + 1)))
        self._runner.encoder.encode_rows(replace(base, recording=self._tape))
        self._recorded = group
