"""Other work that users bring, on bert-base."""

import numpy as np
import pytest
import torch

from bench import corpora
from bench.reference import check_sample, joined
from maskscore.benchmark.texts import cut
from maskscore.promises import WHOLE_COPIES

pytestmark = pytest.mark.parametrize("precision", WHOLE_COPIES)


@pytest.fixture
def measure(benchmark, checkpoints, precision):
    checkpoint = checkpoints("bert-base")

    def measure(workload, texts, rounds, masking="token"):
        model, benchmark.group = checkpoint.load(precision), workload
        model.score(texts[:2])
        scores = benchmark.pedantic(model.score, [texts], {"masking": masking}, rounds=rounds)
        logprobs = joined(scores)
        benchmark.extra_info["tokens"] = len(logprobs)
        chosen = np.random.default_rng(0).permutation(len(logprobs))[:100]
        errors = logprobs[chosen] - checkpoint.expected(texts, chosen, masking)
        check_sample(benchmark, errors, precision)

    return measure


def test_one_word(measure):
    measure("One text of 2 tokens", ["Hello."], 30)


def test_one_sentence(measure):
    measure("One sentence of 10 tokens", ["The keys to the cabinet are on the table."], 30)


def test_mixed_lengths(measure, pytestconfig):
    measure("5,000 BLiMP sentences", corpora.blimp_sentences(pytestconfig)[:5000], 1)


@pytest.mark.parametrize("masking", ["token", "word_l2r"])
def test_maskings(measure, prose, masking):
    measure(f"30 sentences of prose, `{masking}`", corpora.sentences(prose)[:30], 1, masking)


@pytest.mark.parametrize("threads", [1, 2])
def test_threads(measure, checkpoints, prose, device, threads):
    if device.type != "cpu":
        pytest.skip("threads matter on the CPU")
    texts, before = cut(checkpoints("bert-base").tokenizer, prose, 64, 4), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        measure(f"4 texts of length 64, {threads} thread{'s' * (threads > 1)}", texts, 1)
    finally:
        torch.set_num_threads(before)
