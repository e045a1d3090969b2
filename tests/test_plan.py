"""Whatever the texts, each read sees exactly the copy that the definitions call for."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from maskscore.engine.batching import Batcher, Budget, lay_out
from maskscore.engine.inputs import Ids
from maskscore.engine.plan import MASKINGS, make_plan
from maskscore.engine.tokens import from_ids
from tests.support import oracle

OURS = SimpleNamespace(opening=[7], closing=[8], mask_id=9)
THEIRS = SimpleNamespace(cls_token_id=7, sep_token_id=8, mask_token_id=9)
# A token is an id, whether it starts a word, and whether it is scored.
TEXTS = st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.booleans()), max_size=30)


def reads(layout, targets):
    """Indexing fails here wherever a kernel would read out of bounds."""
    assert all(part.min() >= 0 for part in layout)
    for copy, (first, start, stop, masked) in enumerate(layout.copies.reshape(-1, 4)):
        length = layout.row_starts[copy + 1] - layout.row_starts[copy]
        sources = [masked + i - start if start <= i < stop else first + i for i in range(length)]
        assert layout.source_positions[sources].tolist() == list(range(length))
        for read in range(*layout.read_starts[copy : copy + 2]):
            position = layout.read_rows[read] - layout.row_starts[copy]
            yield layout.source_ids[sources].tolist(), position, targets[read]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(TEXTS, min_size=1, max_size=4),
    st.sampled_from(MASKINGS),
    st.integers(3, 20),
    st.builds(Budget, st.integers(1, 80), st.integers(1, 20)),
)
def test_batches_hold_the_defined_copies(texts, masking, window, budget):
    items, expected = [], []
    for text in texts + texts[:1]:
        ids, begins, scored = np.array(text, np.int64).reshape(-1, 3).T
        items.append(Ids(ids, np.flatnonzero(scored), begins.cumsum()))
        copies = list(oracle.copies(THEIRS, ids.tolist(), begins.cumsum(), masking, window))
        expected += [(*copies[t], ids[t]) for t in np.flatnonzero(scored)]

    plan, found = make_plan(from_ids(items), OURS, masking, window), []
    for copies in Batcher(budget).cut(slice(0, plan.copies), plan.row_starts, plan.read_starts):
        layout = lay_out(plan, copies)
        assert layout.row_starts[-1] <= budget.rows or len(layout.row_starts) == 2
        found += reads(layout, plan.targets(copies))
    assert [found[read] for read in plan.read_of_token] == expected
    assert len(found) == len(set(plan.read_of_token))


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(3, 70))
def test_every_token_has_a_quarter_window_on_each_side(length, window):
    every = np.arange(length)
    plan = make_plan(from_ids([Ids(every, every, every)]), OURS, "token", window)
    before, room = plan.read_positions[plan.read_of_token] - 1, min(window - 2, length)
    assert (before >= np.minimum(every, (window - 2) // 4)).all()
    assert (room - 1 - before >= np.minimum(every[::-1], (window - 2) // 4)).all()
