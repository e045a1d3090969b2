"""A Model inside other programs: training loops, threads and worker pools."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import maskscore
from maskscore.engine.devices.host import Device
from tests.support import oracle, tiny

TEXT = tiny.TEXTS[0]


def test_refresh_picks_up_an_optimiser_step(device):
    module, tokenizer = tiny.make()
    model = maskscore.load(module, tokenizer=tokenizer, device=device, precision="exact")
    before = model.score(TEXT).pll
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    module(input_ids=ids, labels=ids).loss.backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()

    assert model.score(TEXT).pll == before
    model.refresh()
    after = model.score(TEXT)
    assert abs(after.pll - before) > 1
    np.testing.assert_allclose(after.logprobs, oracle.logprobs(module, tokenizer, TEXT), atol=1e-4)


def test_eight_threads_get_the_bits_of_one(model):
    def work(count):
        scores = model.score([f"{TEXT * (count % 4)} {i}" for i in range(count)], top_k=count % 2)
        return scores.pll.tolist()

    expected = list(map(work, range(24)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == expected


def test_pickles(pair, folder, device):
    text = "a <mask> [MASK] b"
    for model in (
        maskscore.load(pair[0], tokenizer=pair[1], device=device),
        maskscore.load(folder, device=device, precision="exact"),
    ):
        copy = pickle.loads(pickle.dumps(model))
        assert copy.score(text).pll == model.score(text).pll and copy.precision == model.precision
    assert len(pickle.dumps(model)) < 1000


def total(model):
    return model.score(TEXT * 5).pll


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_does_not_hang(folder):
    model = maskscore.load(folder, device="cpu")
    expected = total(model)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total, [model]).get(60) == pytest.approx(expected, abs=1e-3)


def test_the_callers_torch_settings_change_nothing(device):
    module, tokenizer = tiny.make(width=256, inner=512)

    def score():
        model = maskscore.load(module, tokenizer=tokenizer, device=device, precision="exact")
        return model.score(TEXT).logprobs

    expected = score()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast(device):
            assert np.array_equal(score(), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)


def test_convolutions_on_a_gpu_get_no_tf32():
    with Device(torch.device("cuda")).turn():  # as for a model that runs through transformers
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    with Device(torch.device("cpu")).turn():
        assert torch.backends.cudnn.allow_tf32


def test_an_interrupt_leaves_the_model_usable(model, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    expected = model.score(TEXT).pll
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model._engine.ladder.usual.network.ops, "attend", interrupt)
        model.score(TEXT * 9)
    assert model.score(TEXT).pll == expected
