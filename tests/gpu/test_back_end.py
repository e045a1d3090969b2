"""The CUDA back end from end to end, on a GPU or emulated."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count

import numpy as np
import pytest
import torch

import maskscore
from maskscore.checkpoint.sources import find_source
from maskscore.engine import precision as table
from maskscore.engine import selfcheck
from maskscore.engine.backend import find_device, open_device
from maskscore.engine.batching import Batcher, Budget
from maskscore.engine.devices.cuda import CudaDevice
from maskscore.engine.devices.host import Device
from maskscore.engine.encoder import Encoder
from maskscore.ops import cuda
from maskscore.ops.arithmetic import FP16
from tests.support import fake_cuda, oracle, tiny
from tests.support.candidates import try_only

TEXT = "the cabinet is lost"


def load(pair, gpu, precision="exact"):
    return maskscore.load(pair[0], tokenizer=pair[1], device=gpu, precision=precision)


@pytest.fixture
def small():
    return tiny.make(layers=2)


def graphs_of(model):
    network = model._engine.ladder.usual.network
    return [shape for owner, shape in model._engine.device.graphs._graphs if owner() is network]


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
    model = load(pair, gpu, "fast")
    error = np.abs(model.score(TEXT, window=tiny.LIMIT).logprobs - oracle.logprobs(*pair, TEXT))
    assert model.backend.arithmetic.startswith("fp16") and not model.backend.fallbacks
    assert 0 < error.mean() < 0.005 and error.max() < 0.03


@pytest.mark.parametrize("precision", ["exact", "standard"])
def test_kernels_pass_the_check_at_load(gpu, small, precision):
    model = load(small, gpu, precision)
    assert model.backend.arithmetic == {"exact": "split fp16", "standard": "fp16"}[precision]
    assert "Triton" in model.backend.kernels and model.backend.fallbacks == ()


@pytest.mark.parametrize("is_broken", [False, True])
def test_sparse_kernels_are_checked_at_load(gpu, small, monkeypatch, is_broken):
    monkeypatch.setattr(table, "check_kernels", lambda *arguments: None)
    monkeypatch.setattr(selfcheck, "_SPARSE_LENGTHS", (27,))
    monkeypatch.delenv("MASKSCORE_STRICT")
    if is_broken:
        monkeypatch.setattr(cuda, "_base", lambda *arguments: None)
    with pytest.warns(maskscore.MaskscoreWarning, match="attend") if is_broken else nullcontext():
        model = load(small, gpu, "draft")
    assert ("attend" in model.backend.fallbacks) == is_broken


def test_a_graph_serves_other_texts_of_its_size(gpu, unchecked, small, monkeypatch):
    try_only(monkeypatch, lambda row: False)  # so that there is no probe, with a graph of its own
    model = load(small, gpu)
    first = model.score(TEXT).logprobs
    for text in ("keys are on", "a", "to the table ."):
        assert_right(model, small, text)
    assert np.array_equal(model.score(TEXT).logprobs, first)
    assert len(graphs_of(model)) == 1

    expected = oracle.distributions(*small, model.score(TEXT).ids.tolist())
    detailed = model.score(TEXT, top_k=2, candidates=[7])
    np.testing.assert_allclose(detailed.top_logprobs, -np.sort(-expected)[:, :2], atol=1e-3)
    np.testing.assert_allclose(detailed.candidate_logprobs, expected[:, [7]], atol=1e-3)


def test_the_next_chunk_is_tokenised_before_the_last_is_collected(
    gpu, unchecked, small, monkeypatch
):
    model = load(small, gpu)
    monkeypatch.setattr(CudaDevice, "chunk_size", 8)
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


def test_one_shortage_of_memory_changes_nothing(gpu, unchecked, small, monkeypatch):
    model, rows, encode = load(small, gpu), [], Encoder.encode
    method = model._engine.ladder.usual
    method.budget = method.budget._replace(rows=16)

    def fails_once(self, batch):
        rows.append(batch.shape.rows)
        if len(rows) == 1:
            raise torch.OutOfMemoryError
        return encode(self, batch)

    monkeypatch.setattr(Encoder, "encode", fails_once)
    assert_right(model, small)
    assert rows == [16] * 4


def test_the_budget_grows_back():
    batcher = Batcher(Budget(rows=65536, reads=8192))
    while batcher.rows > 72:
        assert batcher.back_off()
    for _ in range(80):
        batcher.recover()
    assert (batcher.rows, batcher.reads) == (65536, 8192)


@pytest.mark.parametrize(("gain", "arithmetic"), [(5e4, "split fp16"), (1e7, "fp32")])
def test_a_checkpoint_that_overflows_fp16_steps_up(gpu, unchecked, small, gain, arithmetic):
    with torch.no_grad():
        small[0].bert.encoder.layer[0].output.dense.weight *= gain
    model = load(small, gpu, "standard")
    assert model.backend.arithmetic == arithmetic
    assert_right(model, small)


def test_an_overflow_that_the_probe_missed_steps_up(gpu, unchecked):
    pair = tiny.make(layers=2, tie_word_embeddings=False)
    with torch.no_grad():
        pair[0].bert.embeddings.word_embeddings.weight[pair[1].vocab["~"]] *= 1e6
    model = load(pair, gpu, "standard")
    assert model.backend.arithmetic == "fp16"
    assert_right(model, pair, "the ~ is lost")
    assert model.backend.arithmetic == "fp16, and after an overflow split fp16"


def break_kernels(monkeypatch, factor=1.001):
    attend = cuda.CudaOps.attend
    monkeypatch.setattr(cuda.CudaOps, "attend", lambda *arguments: attend(*arguments) * factor)
    monkeypatch.setitem(sys.modules, "maskscore.kernels.norm", None)


def test_broken_kernels_give_way_to_plain_torch(gpu, small, monkeypatch):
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


def test_an_overflow_hides_no_broken_kernel(gpu, small, monkeypatch):
    with torch.no_grad():
        small[0].bert.embeddings.LayerNorm.bias[3] = 1e6
        small[0].cls.predictions.bias[3] = torch.inf
    monkeypatch.setattr(selfcheck, "PROBES", selfcheck.PROBES[:1])
    break_kernels(monkeypatch, 1.1)
    device, weights = open_device(find_device(gpu)), find_source(small[0], None).weights()
    (fp16,) = (row for row in table.CANDIDATES if row.arithmetic == FP16)
    failures = table.build(fp16, device, weights).network.ops.fallbacks
    assert failures["attend"] == "it disagrees with torch"
    assert "nothing finite" in failures["embed"] and "nothing finite" in failures["head"]


def test_graphs_outlast_other_models(gpu, unchecked, small):
    """A dying graph would take its stream's cuBLAS workspace along, and leave its pool behind."""
    model = load(small, gpu)
    expected = model.score(TEXT).logprobs
    for text in ("a", "a b c d e f g h i j k l m n o p"):
        load(small, gpu).score(text)
        gc.collect()
        assert np.array_equal(model.score(TEXT).logprobs, expected)
    assert gc.isenabled()


def test_threads_capture_while_others_collect(gpu, unchecked):
    """No shape has been captured when they start."""
    pair, texts = tiny.make(layers=1), ["a", "a " * 9, "the keys", "a " * 17]
    model = load(pair, gpu)
    with ThreadPoolExecutor(len(texts)) as pool:
        for score in list(pool.map(model.score, texts)):
            np.testing.assert_allclose(
                score.logprobs, oracle.logprobs(*pair, score.text), atol=1e-3
            )
    assert not model.backend.fallbacks


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failed_capture_leaves_the_model_usable(gpu, unchecked, small, monkeypatch, failure):
    model, calls, encode = load(small, gpu), count(), Encoder.encode
    assert_right(model, small)

    def fails_in_the_capture(self, batch):
        if next(calls) == 1:
            raise failure
        return encode(self, batch)

    monkeypatch.setattr(Encoder, "encode", fails_in_the_capture)
    with pytest.raises(maskscore.MaskscoreError if failure is RuntimeError else failure):
        model.score("a " * 17)
    assert_right(model, small)
    assert model.backend.fallbacks == (("graphs",) if failure is RuntimeError else ())


@pytest.mark.emulated
@pytest.mark.skipif(torch.cuda.is_available() or sys.platform != "linux", reason="not emulated")
def test_the_host_does_not_wait_for_the_choice_of_rows(fake_gpu, unchecked, small):
    method = load(small, "cpu", "draft")._engine.ladder.sparse(5)
    plan = selfcheck.sparse_probe(50, 12)
    with method.device.turn(), fake_cuda.Recorder():  # which fails at any op that waits
        ((copies, reads),) = method.encode(plan, slice(0, 2), Batcher(method.budget))
    assert copies == slice(0, 2) and reads.isfinite().all() and len(reads) == 2


def test_a_forked_worker_is_told_to_spawn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    with pytest.raises(maskscore.MaskscoreError, match="'spawn'"):
        find_device("cuda")
    with (
        pytest.raises(maskscore.MaskscoreError, match="'spawn'"),
        Device(torch.device("cuda")).turn(),
    ):
        pass


def without_nvcc():
    raise ImportError("maskscore was installed without nvcc")


def test_without_nvcc_plain_torch_runs_inside_graphs(gpu, small, monkeypatch):
    monkeypatch.setattr(cuda, "kernels", without_nvcc)
    monkeypatch.delenv("MASKSCORE_STRICT")
    with pytest.warns(maskscore.MaskscoreWarning):
        model = load(small, gpu)
    assert model.backend.fallbacks == ("embed", "expand")
    for text in (TEXT, "keys are on"):
        assert_right(model, small, text)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("precision", ["standard", "draft"])
def test_nothing_waits_for_the_device_inside_a_batch(family, precision):
    model = load(tiny.make(family, max_position_embeddings=80), "cuda", precision)
    texts = [f"{TEXT * (1 + i % 2 * 12)} {i}" for i in range(2000)]
    expected = model.score(texts, top_k=2, candidates=[7]).pll
    torch.cuda.set_sync_debug_mode("error")  # waiting for an event, to collect results, is allowed
    try:
        assert np.array_equal(model.score(texts, top_k=2, candidates=[7]).pll, expected)
    finally:
        torch.cuda.set_sync_debug_mode("default")
