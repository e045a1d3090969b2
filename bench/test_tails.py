"""The worst tokens, which a mean and a percentile hide."""

import pytest

from bench import corpora
from bench.conftest import HUB_NAMES
from bench.reference import joined, record_errors
from maskscore.benchmark.texts import Job
from maskscore.promises import PROMISES

pytestmark = pytest.mark.skipif("config.option.seeded", reason="needs real checkpoints")


@pytest.mark.parametrize("name", HUB_NAMES)
@pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")
def test_short_odd_texts(benchmark, checkpoints, prose, name):
    checkpoint, benchmark.group = checkpoints(name), "tails"
    texts = corpora.odd_peptides() if name == "esm2-8m" else corpora.odd_texts(prose)
    texts = corpora.enough(checkpoint.tokenizer, texts, 10_000)
    model = checkpoint.load("standard")
    errors = joined(benchmark.pedantic(model.score, [texts]))
    errors = errors - checkpoint.own_scores("exact", "score", texts)
    record_errors(benchmark, errors)
    benchmark.extra_info["setting"] = f"{model.backend.arithmetic}, {model.backend.kernels}"
    assert abs(errors).max() <= PROMISES["standard"].maximum


def test_fp32_is_unsteady_in_long_windows_of_modernbert(benchmark, checkpoints, prose):
    """Past the default window, `exact` may miss its bound."""
    checkpoint, benchmark.group = checkpoints("modernbert-base"), "long window"
    job = Job.of(checkpoint.tokenizer, prose, 256, 254)
    copies = job.sample(checkpoint.tokenizer, 32)
    ids, model = checkpoint.tokenizer.encode(job.texts)[0].ids, checkpoint.load("exact")
    found = joined(benchmark.pedantic(model.score_ids, [[ids], [copies.chosen]], {"window": 256}))
    record_errors(benchmark, errors := found - checkpoint.expected(job.texts, copies.chosen))
    assert abs(errors).max() < 0.01
