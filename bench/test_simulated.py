"""The error of the GPU's split fp16, from the same roundings of its operands on a CPU.

Sums are in fp32 here. Tensor cores truncate theirs, and only the probe on a GPU can show that.
"""

import numpy as np
import pytest

import maskscore
from bench import corpora
from bench.conftest import HUB_NAMES
from bench.reference import joined, record_errors
from maskscore.engine import backend, precision
from maskscore.engine.devices.host import Device
from maskscore.engine.methods.direct import Direct
from maskscore.ops.arithmetic import SPLIT_FP16
from maskscore.promises import PROMISES

pytestmark = pytest.mark.skipif("config.option.seeded", reason="needs real checkpoints")


@pytest.mark.parametrize("name", HUB_NAMES)
def test_split_fp16(benchmark, checkpoints, pytestconfig, monkeypatch, name):
    checkpoint, benchmark.group = checkpoints(name), "split fp16"
    if name == "esm2-8m":
        texts = [corpora.protein(pytestconfig)[start:][:40] for start in range(0, 240, 20)]
    else:
        texts = corpora.enough(checkpoint.tokenizer, corpora.blimp_sentences(pytestconfig), 400)
    monkeypatch.setitem(backend.DEVICES, "cpu", Device)
    row = precision.Candidate("torch", Direct, SPLIT_FP16, "exact", "exact")
    monkeypatch.setattr(precision, "CANDIDATES", [row])
    model = maskscore.load(checkpoint.source, device="cpu", precision="exact")
    found = joined(benchmark.pedantic(model.score, [texts]))
    record_errors(benchmark, errors := found - checkpoint.expected(texts, np.arange(len(found))))
    assert model.backend.arithmetic.startswith("split fp16") and PROMISES["exact"].is_kept(errors)
