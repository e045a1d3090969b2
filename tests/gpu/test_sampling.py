"""The loop that stays on the device, on a GPU or emulated, against the host's loop on the CPU."""

import pytest
import torch

import maskscore
from maskscore.engine.encoder import Encoder
from maskscore.ops import cuda
from maskscore.ops.gibbs import CudaGibbs
from maskscore.sampling import sampler
from tests.gpu.test_back_end import graphs_of, limit_memory, load, without_nvcc
from tests.support import tiny

OPTIONS = dict(length=[2, 1], sweeps=2, thin=1, top_p=0.9, seed=0)


def summary(samples):
    return [ids.tolist() for ids in samples.ids], samples.change_rate.tolist()


@pytest.fixture
def one_layer():
    return tiny.make(layers=1, tie_word_embeddings=False)


@pytest.fixture
def on_cpu(one_layer):
    """Comes before `gpu`, which may take over the CPU."""
    return load(one_layer, "cpu")


@pytest.fixture
def on_gpu(on_cpu, gpu, one_layer, unchecked):
    return load(one_layer, gpu)


def test_the_loop_stays_on_the_device_and_makes_one_graph(on_cpu, on_gpu, monkeypatch):
    expected = summary(on_cpu.sample(**OPTIONS))
    monkeypatch.delattr(sampler, "HostLoop")
    assert summary(on_gpu.sample(**OPTIONS)) == expected
    graphs = graphs_of(on_gpu)
    monkeypatch.delattr(Encoder, "encode")
    assert summary(on_gpu.sample(**OPTIONS)) == expected
    assert graphs_of(on_gpu) == graphs


def test_metropolis(on_cpu, on_gpu):
    options = dict(length=2, sweeps=2, seed=0, method="metropolis")
    assert summary(on_gpu.sample(**options)) == summary(on_cpu.sample(**options))


def test_out_of_memory_splits_the_chains(on_cpu, on_gpu, monkeypatch):
    expected = summary(on_cpu.sample(**OPTIONS))
    on_gpu._engine.device.release_memory()  # a graph that exists needs no more
    limit_memory(monkeypatch, 4)
    assert summary(on_gpu.sample(**OPTIONS)) == expected
    with pytest.raises(maskscore.MaskscoreError, match="too little free memory"):
        on_gpu.sample(length=9)


def test_an_overflow_of_fp16_steps_up(on_cpu, on_gpu, gpu, one_layer):
    with torch.no_grad():
        one_layer[0].bert.embeddings.word_embeddings.weight[one_layer[1].vocab["~"]] *= 1e6
    model, options = load(one_layer, gpu, "standard"), dict(template="~ [MASK]", sweeps=2, seed=0)
    on_gpu.refresh()
    assert summary(model.sample(**options)) == summary(on_gpu.sample(**options))
    assert model.backend.arithmetic == "fp16, and after an overflow split fp16"


@pytest.mark.parametrize("fault", ["no nvcc", "wrong"])
def test_the_host_draws_where_the_kernels_fail(on_cpu, on_gpu, monkeypatch, fault):
    expected, kernels = summary(on_cpu.sample(**OPTIONS)), cuda.kernels
    if fault == "wrong":
        monkeypatch.setattr(kernels(), "draw", lambda *arguments: None)
    else:
        monkeypatch.setattr(CudaGibbs, "choose", lambda self: without_nvcc())
    with pytest.raises(maskscore.MaskscoreError, match="sampling kernels"):
        on_gpu.sample(**OPTIONS)
    monkeypatch.delenv("MASKSCORE_STRICT")
    with pytest.warns(maskscore.MaskscoreWarning, match="sampling kernels"):
        assert summary(on_gpu.sample(**OPTIONS)) == expected
    assert on_gpu.backend.fallbacks == ("sampling",)
