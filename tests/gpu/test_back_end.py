"""The CUDA back end from end to end, on a GPU or emulated."""

import sys

import numpy as np
import pytest
import torch

import maskscore
from maskscore.engine import cuda_runner, selfcheck
from maskscore.engine.encoder import Encoder
from maskscore.ops import cuda
from tests.support import oracle, tiny

TEXT = "the cabinet is lost"


def load(pair, gpu, precision="exact"):
    return maskscore.load(pair[0], tokenizer=pair[1], device=gpu, precision=precision)


@pytest.fixture
def unchecked(monkeypatch):
    """Most of an emulated test's time would go to the check at load, which has its own tests."""
    monkeypatch.setattr(cuda_runner, "check_kernels", lambda *arguments: None)


@pytest.fixture
def small():
    return tiny.make(layers=2)


def assert_right(model, pair, text=TEXT, **options):
    expected = oracle.logprobs(*pair, text, **{"window": tiny.LIMIT} | options)
    np.testing.assert_allclose(model.score(text, **options).logprobs, expected, atol=1e-3)


@pytest.mark.parametrize("masking", ["token", "word_l2r", "word", "sentence_l2r"])
def test_exact_agrees_with_transformers(gpu, unchecked, bert, masking):
    assert_right(load(bert, gpu), bert, tiny.TEXTS[0], masking=masking, window=9)


@pytest.mark.parametrize("family", ["roberta", "albert", "esm", "modernbert"])
def test_fp16_keeps_its_promise(gpu, monkeypatch, family):
    monkeypatch.setattr(selfcheck, "PROBES", selfcheck.PROBES[:1])
    pair = tiny.make(
        family, layers=2, **({"local_attention": 16} if family == "modernbert" else {})
    )
    model = load(pair, gpu, "standard")
    error = np.abs(model.score(TEXT, window=tiny.LIMIT).logprobs - oracle.logprobs(*pair, TEXT))
    assert model.backend.arithmetic.startswith("fp16") and not model.backend.fallbacks
    assert 0 < error.mean() < 0.005 and error.max() < 0.03


@pytest.mark.parametrize("precision", ["exact", "standard"])
def test_kernels_pass_the_check_at_load(gpu, small, precision):
    model = load(small, gpu, precision)
    assert "Triton" in model.backend.kernels and model.backend.fallbacks == ()


def test_a_graph_serves_other_texts_of_its_size(gpu, unchecked, small):
    model = load(small, gpu)
    first = model.score(TEXT).logprobs
    for text in ("keys are on", "a", "to the table ."):
        assert_right(model, small, text)
    assert np.array_equal(model.score(TEXT).logprobs, first)
    assert len(model._engine.runner._graphs) == 1

    expected = oracle.distributions(*small, model.score(TEXT).ids.tolist())
    detailed = model.score(TEXT, top_k=2, candidates=[7])
    np.testing.assert_allclose(detailed.top_logprobs, -np.sort(-expected)[:, :2], atol=1e-3)
    np.testing.assert_allclose(detailed.candidate_logprobs, expected[:, [7]], atol=1e-3)


def test_the_next_chunk_is_tokenised_before_the_last_is_collected(gpu, unchecked, small):
    model = load(small, gpu)
    model._engine.runner.chunk_size = 8
    texts = iter(["a", "b", "c", "d", "e", None])
    results = model.score_iter(texts)
    assert next(results).text == "a" and next(texts) == "c"
    assert [next(results).text for _ in range(3)] == ["b", "d", "e"]
    with pytest.raises(maskscore.MaskscoreError, match=r"texts\[4\]"):
        next(results)


def limit_memory(monkeypatch, rows):
    encode = Encoder.encode

    def limited(self, batch):
        if batch.shape.rows > rows:
            raise torch.OutOfMemoryError
        return encode(self, batch)

    monkeypatch.setattr(Encoder, "encode", limited)


def test_out_of_memory_halves_the_batch(gpu, unchecked, small, monkeypatch):
    model = load(small, gpu)
    limit_memory(monkeypatch, 20)
    assert_right(model, small)
    with pytest.raises(maskscore.MaskscoreError, match="too little free memory for one copy"):
        model.score("a " * 25)
    assert_right(model, small)


def test_a_checkpoint_that_overflows_fp16_gets_fp32(gpu, unchecked, small):
    with torch.no_grad():
        small[0].bert.encoder.layer[0].output.dense.weight *= 1e5
    model = load(small, gpu, "standard")
    assert model.backend.arithmetic == "fp32"
    assert_right(model, small)


def test_an_overflow_that_the_probe_missed_is_scored_in_fp32(gpu, unchecked):
    pair = tiny.make(layers=2, tie_word_embeddings=False)
    with torch.no_grad():
        pair[0].bert.embeddings.word_embeddings.weight[pair[1].vocab["~"]] *= 1e6
    model = load(pair, gpu, "standard")
    assert model.backend.arithmetic == "fp16"
    assert_right(model, pair, "the ~ is lost")
    assert model.backend.arithmetic == "fp16, and after an overflow fp32"


def break_kernels(monkeypatch):
    attend = cuda.CudaOps.attend
    monkeypatch.setattr(cuda.CudaOps, "attend", lambda *arguments: attend(*arguments) * 1.001)
    monkeypatch.setitem(sys.modules, "maskscore.kernels.norm", None)


def test_broken_kernels_give_way_to_their_twins(gpu, small, monkeypatch):
    break_kernels(monkeypatch)
    monkeypatch.delenv("MASKSCORE_STRICT")
    with pytest.warns(maskscore.MaskscoreWarning, match="attend: it disagrees") as caught:
        model = load(small, gpu)
    assert sum(w.category is maskscore.MaskscoreWarning for w in caught) == 1
    assert set(model.backend.fallbacks) == {"attend", "add_norm", "graphs"}
    assert_right(model, small)


def test_broken_kernels_raise_when_strict(gpu, small, monkeypatch):
    break_kernels(monkeypatch)
    with pytest.raises(maskscore.MaskscoreError, match="add_norm"):
        load(small, gpu)


def without_nvcc():
    raise ImportError("maskscore was installed without nvcc")


def test_without_nvcc_the_twins_run_inside_graphs(gpu, small, monkeypatch):
    monkeypatch.setattr(cuda, "kernels", without_nvcc)
    monkeypatch.delenv("MASKSCORE_STRICT")
    with pytest.warns(maskscore.MaskscoreWarning):
        model = load(small, gpu)
    assert model.backend.fallbacks == ("embed", "expand")
    for text in (TEXT, "keys are on"):
        assert_right(model, small, text)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_nothing_waits_for_the_device_inside_a_batch(pair):
    model = load(pair, "cuda", "standard")
    texts = [f"{TEXT} {i}" for i in range(2000)]
    expected = model.score(texts, top_k=2, candidates=[7]).pll
    torch.cuda.set_sync_debug_mode("error")  # waiting for an event, to collect results, is allowed
    try:
        assert np.array_equal(model.score(texts, top_k=2, candidates=[7]).pll, expected)
    finally:
        torch.cuda.set_sync_debug_mode("default")
