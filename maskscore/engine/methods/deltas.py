"""Whole copies as differences from their base, which need fewer bits than the rows do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from maskscore.engine.batching import Batcher, lay_out
from maskscore.engine.encoder import Encoder
from maskscore.engine.methods.base import Group, base_batch, base_starts, make_deltas, window_groups
from maskscore.engine.methods.direct import Direct
from maskscore.engine.plan import Plan, ranges
from maskscore.ops.batch import Tape

FEWEST_COPIES = 6  # of a window; with fewer, one mask changes too much of the text
FEWEST_ROWS = 200  # below this, the time goes to reading the weights, and deltas read them thrice


class Deltas(Direct[Encoder]):
    def encode(self, plan: Plan, copies: slice, batcher: Batcher) -> Iterator[tuple[slice, Tensor]]:
        lengths, hidden = np.diff(plan.row_starts), plan.hide_stops - plan.hide_starts
        has_few = np.bincount(plan.copy_windows)[plan.copy_windows] < FEWEST_COPIES
        is_far = has_few | (4 * hidden > lengths)
        near_rows, done = (lengths - hidden) * ~is_far, copies.start

        for group in window_groups(plan, copies, self.device.base_rows):
            base_rows = (
                plan.window_starts[group.windows.stop] - plan.window_starts[group.windows.start]
            )
            # A near row saves up to half its cost, and each row of the base costs a whole one.
            least = max(4 * base_rows, 0.6 * lengths[group.copies].sum(), FEWEST_ROWS)
            if near_rows[group.copies].sum() >= least:
                yield from super().encode(plan, slice(done, group.copies.start), batcher)
                yield from self._encode_group(plan, group, is_far, batcher)
                done = group.copies.stop
        yield from super().encode(plan, slice(done, copies.stop), batcher)

    def _encode_group(
        self, plan: Plan, group: Group, is_far: np.ndarray, batcher: Batcher
    ) -> Iterator[tuple[slice, Tensor]]:
        device = self.device
        tape: Tape = {}
        self.network.encode_rows(replace(base_batch(plan, group, device), recording=tape))

        for part in batcher.cut(group.copies, plan.row_starts, plan.read_starts):
            layout = lay_out(plan, part)
            starts, lengths = layout.row_starts[:-1], np.diff(layout.row_starts)
            hide_starts, hide_stops = plan.hide_starts[part], plan.hide_stops[part]
            is_far_row = is_far[part].repeat(lengths)
            is_far_row[ranges(starts + hide_starts, hide_stops - hide_starts)] = True
            base_rows = ranges(base_starts(plan, group, part), lengths).astype(np.int32)
            deltas = make_deltas(tape, device.upload(base_rows), is_far_row, device)
            yield part, self.network.encode(replace(device.batch(layout), deltas=deltas))
