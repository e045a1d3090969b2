"""The kernels of a Gibbs step take the same path as plain NumPy, from the same logits."""

import numpy as np
import pytest
import torch

from maskscore.ops.cuda import CudaOps
from maskscore.ops.gibbs import Chains, CpuGibbs, CudaGibbs, Rules
from maskscore.ops.gibbs_reference import ReferenceGibbs
from maskscore.sampling.options import Start, Vocabulary
from maskscore.sampling.sampler import make_chains

SETTINGS = [
    dict(order=0),
    dict(order=1, top_k=1),
    dict(order=2, top_k=9, temperature=3.0),
    dict(order=0, top_p=0.3, temperature=2.0),
    dict(order=1, top_k=40, top_p=0.9, temperature=0.01),
]


def new_chains(rules):
    ids = np.arange(rules.vocabulary)
    starts = [
        Start(np.arange(4), np.array(free))
        for free in ([2], [0, 3], [0, 1, 3], [1, 2, 3], [0, 1, 2])
    ]
    return make_chains(
        starts, np.arange(5) * 1000, Vocabulary(ids % 5 > 0, ids % 2 == 0, 1), rules, ([1], [2])
    )


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_steps(case, settings):
    if case.ops.dtype == torch.float16:
        pytest.skip("logits are always fp32")
    rules = Rules(2**64 - 5, 0, 131, 3, 1, 1, 0, 0, 1, 1.0, 1.0)._replace(**settings)
    expected, on_gpu = new_chains(rules), isinstance(case.ops, CudaOps)
    plain, device = ReferenceGibbs(expected, rules), case.ops.device
    actual = Chains(*(torch.from_numpy(part).to(device) for part in new_chains(rules)))
    if on_gpu:
        kernels = CudaGibbs(actual, rules)
    else:
        kernels = CpuGibbs(Chains(*(part.numpy() for part in actual)), rules)

    for step in range(10):
        logits = (case.floats(5, rules.vocabulary, scale=3) - 40 * (step % 2)).round(decimals=1)
        logits[4, 7] = torch.nan if step == 5 else 0
        prediction, gains = (logits, logits.logsumexp(1)), None if on_gpu else case.floats(5)
        plain.choose(), plain.draw(*prediction, 0), plain.update(gains)
        kernels.choose()
        kernels.draw(*(part.to(device) for part in prediction), *[0] * (not on_gpu))
        kernels.update(*[gains] * (not on_gpu))
    for name in ("ids", "steps", "changes", "kept", "failed"):
        assert np.array_equal(getattr(actual, name).cpu(), getattr(expected, name)), name
    assert expected.steps.tolist() == [3, 6, 9, 9, 9] and expected.failed.tolist() == [
        0,
        0,
        0,
        0,
        1,
    ]
